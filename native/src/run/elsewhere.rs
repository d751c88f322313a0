//! Stands for `run` on systems that the preloaded library is not built for.

use std::ffi::OsString;
use std::path::Path;

use crate::{End, Notes, Settings};

const REASON: &str = "programs that are not Python can be recorded only on x86-64 Linux with glibc";

pub fn on_software_device(
    _: &[OsString],
    _: &Settings,
    _: &mut dyn FnMut(&Notes, &End) -> bool,
) -> Result<(Notes, End), String> {
    Err(REASON.to_owned())
}

pub fn on_driver(_: &[OsString], _: &Path) -> String {
    REASON.to_owned()
}
