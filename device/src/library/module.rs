//! The PTX of a program's own kernels, which is kept until the process ends.

use std::fs::File;
use std::sync::Arc;

use object::ReadCache;

use super::elf::Elf;
use super::fatbin::{self, Packed};
use super::{Catalog, Image, ItemId, Result};
use crate::ptx::Variable;

#[derive(Clone, Copy)]
pub struct Module(&'static Arc<Catalog>);

#[derive(Clone, Copy)]
pub struct Kernel {
    pub(crate) catalog: &'static Arc<Catalog>,
    pub(crate) id: ItemId,
}

/// A `__device__` or `__constant__` variable. Each device has its own copy.
#[derive(Clone, Copy)]
pub struct DeviceVariable {
    pub(crate) catalog: &'static Arc<Catalog>,
    pub(crate) id: ItemId,
    pub(crate) size_bytes: u64,
}

impl Module {
    /// All that a program or a library carries, which may be nothing.
    pub fn of_file(file: &File) -> Result<Self> {
        Self::of_packed(&Elf::parse(&ReadCache::new(file))?.modules()?)
    }

    pub fn of_fat_binary(bytes: &[u8]) -> Result<Self> {
        Self::of_packed(&fatbin::modules(bytes, 0, bytes.len() as u64)?)
    }

    fn of_packed(modules: &[Packed]) -> Result<Self> {
        let texts = modules.iter().map(Packed::unpack).collect::<Result<Vec<_>>>()?;
        Self::of_texts(&Vec::from_iter(texts.iter().map(String::as_str)))
    }

    pub fn of_texts(texts: &[&str]) -> Result<Self> {
        let catalog = Image::of_modules(texts)?.catalog().map_err(|cause| cause.to_string())?;
        Ok(Self(Box::leak(Box::new(Arc::new(catalog)))))
    }

    pub fn variable(self, name: &str) -> Option<DeviceVariable> {
        let id = self.0.variable(name)?;
        let size_bytes = Variable::parse(&self.0.text(id).ok()?).ok()?.size_bytes?.into();
        Some(DeviceVariable { catalog: self.0, id, size_bytes })
    }

    /// By its name in the PTX, or that of the host function which launches it.
    pub fn kernel(self, name: &str) -> Option<Kernel> {
        Some(Kernel { catalog: self.0, id: self.0.launched_by(name)? })
    }
}
