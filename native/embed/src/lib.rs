//! Embeds the shared library that Cargo has built for a dependency. This crate is internal to `collcheck`.
//!
//! Stable Cargo builds a dependency's `cdylib` before its user, for the same target and profile, but tells
//! only the compiler where it is. A macro runs in the compiler, and so can read that.

use std::path::Path;

use proc_macro::TokenStream;

/// The bytes of the named crate's `cdylib`. There are none where code is only checked or documented.
#[proc_macro]
pub fn shared_library(name: TokenStream) -> TokenStream {
    let prefix = format!("{name}=");
    let arguments = std::env::args_os().filter_map(|argument| argument.into_string().ok());
    // Cargo moves the arguments to a file if they are too long.
    let arguments =
        arguments.flat_map(|argument| match argument.strip_prefix('@').map(std::fs::read_to_string) {
            Some(Ok(lines)) => lines.lines().map(str::to_owned).collect(),
            _ => vec![argument],
        });
    let library = arguments
        .filter_map(|argument| Some(Path::new(argument.strip_prefix(&prefix)?).to_owned()))
        .find(|path| path.extension().is_some_and(|extension| extension == "rlib"))
        .and_then(|path| path.with_extension("so").canonicalize().ok());
    let code = library.map_or("&[]".to_owned(), |path| format!("include_bytes!({path:?})"));
    code.parse().expect("it is an expression")
}
