//! A TEST DOUBLE of libnccl and libcuda in one file. It is not NCCL and uses no GPU, so agreeing
//! with it says nothing about NCCL. It is here to show which calls a worker makes, and to let the
//! plumbing around the worker run.
//!
//! Memory is the host's, streams are threads, and ranks meet over Unix sockets. Collectives need
//! all their members, sends are buffered up to 1 MiB, and no launch holds the host. An abort waits
//! for its own kernels alone. Only a thread with a context may launch.
//!
//! | Variable | Effect |
//! |---|---|
//! | `NCCL_DOUBLE_LOG` | a file to append each call to, bar those that only ask |
//! | `NCCL_DOUBLE_GPUS` | how many devices there are; 1 by default |
//! | `NCCL_DOUBLE_VERSION` | the version code; 22809 by default, with that version's `avg` bug |
//! | `NCCL_DOUBLE_NEEDS` | `NAME=VALUE`: an init of several ranks fails unless that is set |
//! | `NCCL_DOUBLE_LOSS` | if 1, a kernel that has waited 50 ms leaves a remote error, as if its peer had died |

#![allow(non_snake_case)]

mod arithmetic;
mod comm;
mod cuda;
mod device;
mod kernel;
mod nccl;
mod post;

use std::env;
use std::fs::File;
use std::io::Write;

/// By this a worker knows to label its results as a double's.
#[unsafe(no_mangle)]
extern "C" fn collcheck_test_double() {}

fn setting(name: &str, default: i32) -> i32 {
    env::var(name).map_or(default, |value| value.parse().expect("a number"))
}

fn version() -> i32 {
    setting("NCCL_DOUBLE_VERSION", 22809)
}

fn log(line: String) {
    if let Some(path) = env::var_os("NCCL_DOUBLE_LOG") {
        let mut file = File::options().create(true).append(true).open(path).expect("a writable log");
        file.write_all((line + "\n").as_bytes()).expect("a writable log");
    }
}
