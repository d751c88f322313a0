//! The recorder's Python, which the binary carries so that nothing needs installing.

use std::path::Path;
use std::{fs, io};

pub(super) const START: &str = "start.py";

/// The name under which `start.py` imports the rest.
const PACKAGE: &str = "_collcheck_recorder";

/// Each file's path in `python/recorder/`, and its text.
const FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/recorder.rs"));

pub(super) fn unpack(folder: &Path) -> io::Result<()> {
    FILES.iter().try_for_each(|&(name, source)| {
        let path = if name == START { folder.join(name) } else { folder.join(PACKAGE).join(name) };
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        fs::write(path, source)
    })
}
