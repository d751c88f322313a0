//! As `oracle`, on schedules with threads, slots, failures and shared threads.

#![no_main]

mod shared;

use collcheck_properties::generate;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| shared::compare(bytes, generate::orderings::case_from));
