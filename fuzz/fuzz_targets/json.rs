//! Any bytes as a schedule's JSON form, and as a witness.

#![no_main]

use collcheck::{Schedule, Witness};
use collcheck_fuzz::{accepted, exercise, replay};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    if let Some(schedule) = accepted(Schedule::from_json(&text)) {
        exercise(&schedule);
    }
    if let Some(witness) = accepted(Witness::from_json(&text)) {
        assert_eq!(Witness::from_json(&witness.to_json()).unwrap(), witness);
        if let Some(schedule) = accepted(witness.schedule()) {
            replay(&schedule, &witness);
        }
    }
});
