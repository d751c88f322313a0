//! Small schedules, judged by the checker and by the property tests' exhaustive explorer.

#![no_main]

mod shared;

use shared::properties::*;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| shared::compare(bytes, generate::case_from));
