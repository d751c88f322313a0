//! Lists the recorder's Python, which `src/cli/record/sources.rs` embeds.

use std::path::PathBuf;
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-changed=python/recorder");
    let root = env::current_dir().expect("cargo runs this in the package").join("python/recorder");
    let rows: String = glob::glob("python/recorder/**/*.py")
        .expect("the pattern is valid")
        .map(|path| {
            let path = path.expect("the recorder's folder can be read");
            let name = path.strip_prefix("python/recorder").expect("the pattern starts so");
            format!("({name:?}, include_str!({:?})),\n", root.join(name))
        })
        .collect();
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    fs::write(out.join("recorder.rs"), format!("&[{rows}]")).expect("the build folder can be written");
}
