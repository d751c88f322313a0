//! The memory file that holds a library's unpacked PTX and its index.
//!
//! Unpacking NCCL's 200 MB of PTX takes longer than running a schedule, so one process does it for
//! all the others. The file's first page is left for the job's [`Bell`](crate::host::Bell). The text
//! follows, then the index as JSON, then the index's offset.

use std::fs::{File, Metadata};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use object::{ReadCache, ReadRef};
use rayon::prelude::*;
use rustix::fs::{MemfdFlags, memfd_create};
use serde::{Deserialize, Serialize};

use super::Result;
use super::catalog::{Catalog, Entry, ItemId, kernels_by_function};
use super::elf::{Elf, Import, Symbol};
use super::fatbin::Packed;
use crate::ptx::{Outline, outline};

const TEXT_START: u64 = 4096;
const MOST_TEXT_BYTES: u64 = 2 << 30;

pub struct Image {
    file: File,
}

#[derive(Serialize, Deserialize)]
struct Index {
    entries: Vec<Entry>,
    target: u32,
    symbols: Symbols,
}

/// The places in the library's machine code that the device takes over or must recognise.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Symbols {
    /// The CUDA runtime, if it is linked statically.
    pub runtime: Vec<Symbol>,
    /// The address by which the host names each kernel.
    pub stubs: Vec<(u64, ItemId)>,
    pub imports: Vec<Import>,
    /// Of the file that these addresses are true of.
    identity: [u64; 4],
}

impl Image {
    /// The error names the library and what it lacks.
    pub fn of_library(path: &Path) -> Result<Self> {
        let read = || {
            let file = File::open(path).map_err(|cause| cause.to_string())?;
            let identity = identity(&file.metadata().map_err(|cause| cause.to_string())?);
            Self::of_elf(&ReadCache::new(file), identity)
        };
        read().map_err(|cause| format!("the software device cannot use {}: {cause}", path.display()))
    }

    /// The same for a library's bytes.
    pub fn of_bytes(bytes: &[u8]) -> Result<Self> {
        Self::of_elf(bytes, [0; 4])
    }

    /// Of modules that belong to no library.
    pub fn of_modules(modules: &[&str]) -> Result<Self> {
        let image = Self::empty()?;
        let sizes: Vec<_> = modules.iter().map(|text| text.len() as u64).collect();
        let (index, end) = image.add_modules(&sizes, |module| Ok(modules[module].to_owned()))?;
        image.finish(&index, end)
    }

    fn of_elf<'a>(data: impl ReadRef<'a>, identity: [u64; 4]) -> Result<Self> {
        let elf = Elf::parse(data)?;
        let (modules, functions, imports) = (elf.modules()?, elf.functions()?, elf.imports());
        if modules.is_empty() {
            return Err("it has no PTX, and the device cannot run a GPU's machine code".to_owned());
        }
        if functions.is_empty() {
            return Err(
                "it has no symbols, which the device needs to find its kernels and its CUDA calls".to_owned()
            );
        }
        let image = Self::empty()?;
        let sizes: Vec<_> = modules.iter().map(|module| module.size_bytes).collect();
        let (mut index, end) = image.add_modules(&sizes, |module| Packed::unpack(&modules[module]))?;
        let stubs = stubs(&index.entries, &functions);
        let runtime = functions.into_iter().filter(|symbol| is_runtime_call(&symbol.name)).collect();
        index.symbols = Symbols { runtime, stubs, imports, identity };
        image.finish(&index, end)
    }

    fn empty() -> Result<Self> {
        let file =
            memfd_create("collcheck-image", MemfdFlags::CLOEXEC).map_err(|cause| no_room(cause.into()))?;
        Ok(Self { file: file.into() })
    }

    /// Gives each module room of the size in `sizes`. Returns where the last one's room ends.
    fn add_modules(
        &self,
        sizes: &[u64],
        text: impl Fn(usize) -> Result<String> + Sync,
    ) -> Result<(Index, u64)> {
        let (mut starts, mut end) = (Vec::new(), TEXT_START);
        for size in sizes {
            starts.push(end);
            end += size;
        }
        if end > MOST_TEXT_BYTES {
            return Err(format!("it has more than {MOST_TEXT_BYTES} bytes of PTX"));
        }
        let add = |(module, &start): (usize, &u64)| {
            let text = text(module)?;
            self.file.write_all_at(text.as_bytes(), start).map_err(no_room)?;
            outline(&text).map_err(|cause| format!("in PTX module {module}, {cause}"))
        };
        let outlines: Vec<Result<Outline>> = starts.par_iter().enumerate().map(add).collect();

        let mut index = Index { entries: Vec::new(), target: 0, symbols: Symbols::default() };
        for ((module, outline), start) in (0..).zip(outlines).zip(starts) {
            let Outline { target, items } = outline?;
            index.target = index.target.max(target);
            index.entries.extend(items.into_iter().map(|mut item| {
                item.text = item.text.start + start as usize..item.text.end + start as usize;
                Entry { module, item }
            }));
        }
        Ok((index, end))
    }

    fn finish(self, index: &Index, at: u64) -> Result<Self> {
        let mut bytes = serde_json::to_vec(index).expect("an index is plain data");
        bytes.extend(at.to_le_bytes());
        self.file.write_all_at(&bytes, at).map_err(no_room)?;
        Ok(self)
    }

    /// Where other processes of this user can [`open`](Self::open) it, while this one has it.
    pub fn path(&self) -> PathBuf {
        format!("/proc/{}/fd/{}", std::process::id(), self.file.as_raw_fd()).into()
    }

    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self { file: File::options().read(true).write(true).open(path)? })
    }

    pub(crate) fn file(&self) -> &File {
        &self.file
    }

    pub fn catalog(&self) -> io::Result<Catalog> {
        Ok(self.contents()?.0)
    }

    pub(crate) fn contents(&self) -> io::Result<(Catalog, Symbols)> {
        let (mut start, end) = ([0; 8], self.file.metadata()?.len().saturating_sub(8));
        self.file.read_exact_at(&mut start, end)?;
        let start = u64::from_le_bytes(start);
        let mut bytes = vec![0; end.saturating_sub(start) as usize];
        self.file.read_exact_at(&mut bytes, start)?;
        let index: Index = serde_json::from_slice(&bytes)?;
        Ok((Catalog::new(self.file.try_clone()?, index.entries, index.target), index.symbols))
    }
}

impl Symbols {
    pub fn are_of(&self, library: &Path) -> bool {
        library.metadata().is_ok_and(|metadata| identity(&metadata) == self.identity)
    }
}

fn identity(file: &Metadata) -> [u64; 4] {
    [file.dev(), file.ino(), file.len(), file.mtime() as u64]
}

fn no_room(cause: io::Error) -> String {
    format!("there is no room for its PTX in memory: {cause}")
}

/// The runtime's public calls, and the first that a `<<<...>>>` launch makes. Those that register
/// modules as the library loads are left alone: they never reach a driver.
fn is_runtime_call(name: &str) -> bool {
    let is_public = name
        .strip_prefix("cuda")
        .is_some_and(|rest| rest.starts_with(|first: char| first.is_ascii_uppercase()));
    (is_public && !name.contains('.')) || name == "__cudaPushCallConfiguration"
}

fn stubs(entries: &[Entry], functions: &[Symbol]) -> Vec<(u64, ItemId)> {
    let kernels = kernels_by_function(entries);
    functions
        .iter()
        .filter_map(|symbol| Some((symbol.address, (*kernels.get(symbol.name.as_str())?)?)))
        .collect()
}
