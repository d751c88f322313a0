//! Lists the recorder's Python, which `src/cli/record/sources.rs` embeds.

use std::path::PathBuf;
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-changed=python/recorder");
    let rows: String = glob::glob("python/recorder/**/*.py")
        .expect("the pattern is valid")
        .map(|path| {
            let path = path.expect("the recorder's folder can be read");
            let name = path.strip_prefix("python/recorder").expect("the pattern starts so");
            // Checkouts that share a build folder share this list, so it must hold no absolute path.
            format!("({name:?}, include_str!(concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/\", {path:?}))),\n")
        })
        .collect();
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    fs::write(out.join("recorder.rs"), format!("&[{rows}]")).expect("the build folder can be written");
}
