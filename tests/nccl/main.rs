//! The NCCL backend without a GPU. All but `wheel` runs on a TEST DOUBLE of libnccl and libcuda,
//! so it shows what our code does, and nothing about NCCL.

mod calls;
mod diff;
mod doctor;
mod double;
mod gpu_check;
mod job;
mod life;
mod recovery;
mod wheel;
