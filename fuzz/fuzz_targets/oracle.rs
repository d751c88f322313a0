//! Small schedules, judged by the checker and by the property tests' exhaustive explorer.

#![no_main]

mod shared;

use collcheck_properties::generate;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| shared::compare(bytes, generate::case_from));
