//! The NCCL backends without a GPU. Most of this runs NVIDIA's NCCL on the software device, or says
//! that it is skipped. `doctor` and `on_double` run on a TEST DOUBLE, which shows what our code
//! does and nothing about NCCL.

#![cfg(target_os = "linux")]

mod calls;
mod campaign;
mod command;
mod device;
mod doctor;
mod double;
mod gpu_check;
mod graphs;
mod hangs;
mod job;
mod leftovers;
mod library;
mod life;
mod on_double;
mod recovery;
mod reproduce;
mod topologies;
mod windows;
