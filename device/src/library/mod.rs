//! The user's installed library, read once into an image that all processes of a job share.
//!
//! Nothing of the library is written to disk: the image is a memory file, which ends with its last user.

mod catalog;
mod elf;
mod fatbin;
mod image;
mod module;

pub use catalog::{Catalog, ItemId};
pub use elf::{Import, Symbol, functions, imports};
pub use image::Image;
pub use module::{DeviceVariable, Kernel, Module};

/// The cause of a refusal, in words for the user.
type Result<T> = std::result::Result<T, String>;
