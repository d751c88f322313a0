//! Tables of C functions that are looked up at run time.

use std::ffi::c_void;

/// Defines a struct with a pointer for each function.
macro_rules! functions {
    ($(#[$meta:meta])* $table:ident { $(fn $name:ident($($argument:ty),*) -> $result:ty;)+ }) => {
        $(#[$meta])*
        #[allow(non_snake_case)]
        pub(crate) struct $table {
            $(pub(crate) $name: unsafe extern "C" fn($($argument),*) -> $result),+
        }

        impl $table {
            /// Each function's name and argument types, to compare with the header.
            #[cfg(test)]
            #[allow(dead_code)]
            pub(crate) const DECLARED: &[(&str, &[&str], &str)] =
                &[$((stringify!($name), &[$(stringify!($argument)),*], stringify!($result))),+];

            /// `find` gives functions that stay loaded. The error is the name of a missing one.
            pub(crate) fn load(
                find: impl Fn(&str) -> Option<*const std::ffi::c_void>,
            ) -> std::result::Result<Self, &'static str> {
                Ok(Self {
                    $($name: {
                        let address = find(stringify!($name)).ok_or(stringify!($name))?;
                        // SAFETY: the type is the header's for a function of this name.
                        unsafe { std::mem::transmute::<*const std::ffi::c_void, unsafe extern "C" fn($($argument),*) -> $result>(address) }
                    }),+
                })
            }
        }
    };
}
pub(crate) use functions;

/// Loads a library for good: NCCL and the driver start threads that they never join. The result
/// looks its symbols up.
pub(crate) fn open(
    path: &std::ffi::OsStr,
) -> Result<impl Fn(&str) -> Option<*const c_void> + Copy + use<>, String> {
    // SAFETY: loading runs the library's initialisers. The user named or installed it for this use.
    let library = unsafe { libloading::Library::new(path) }
        .map_err(|error| std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string))?;
    let library = &*Box::leak(Box::new(library));
    // SAFETY: the address is neither called nor read here.
    Ok(|name: &str| unsafe { library.get::<*const c_void>(name) }.ok().map(|symbol| *symbol))
}
