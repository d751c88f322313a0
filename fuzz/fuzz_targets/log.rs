//! Any bytes as NCCL's logs, a job's output or a pipeline's CSV, through their readers, the diagnosis and the import.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| collcheck_fuzz::exercise_files(bytes, "nccl.log."));
