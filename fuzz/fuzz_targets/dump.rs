//! Any bytes as ranks' dumps, through the pickle and JSON readers, the diagnosis and the import.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| collcheck_fuzz::exercise_files(bytes, "trace_"));
