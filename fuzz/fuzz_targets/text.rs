//! Any bytes as a `.sched` file, through the parser, the checker and a run.

#![no_main]

use collcheck::Schedule;
use collcheck_fuzz::{accepted, exercise};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some(schedule) = accepted(Schedule::parse(&String::from_utf8_lossy(bytes))) {
        exercise(&schedule);
    }
});
