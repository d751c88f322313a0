//! The programs that pin the Rust API, one for each release.

mod api_1;
mod api_2;
