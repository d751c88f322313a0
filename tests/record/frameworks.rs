//! What frameworks need of the recorder.
