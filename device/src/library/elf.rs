//! What the device needs from a shared library's file.

use object::elf::{R_AARCH64_GLOB_DAT, R_AARCH64_JUMP_SLOT, R_X86_64_GLOB_DAT, R_X86_64_JUMP_SLOT};
use object::read::elf::ElfFile64;
use object::{
    Architecture, Endianness, Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, ReadRef,
    RelocationFlags, RelocationTarget, SymbolKind,
};
use serde::{Deserialize, Serialize};

use super::Result;
use super::fatbin::{self, Packed};

/// Modules that were linked with one another, and those that stand alone.
const FATBIN_SECTIONS: [&str; 2] = ["__nv_relfatbin", ".nv_fatbin"];
/// Compilers start each function at a multiple of 16.
const MOST_PADDING_BYTES: u64 = 15;

/// A function that the library defines. Addresses count from where the library is loaded.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Symbol {
    pub name: String,
    pub address: u64,
    /// With the padding that follows it, as far as the next function.
    pub size_bytes: u64,
}

/// A word that the loader fills with the address of another library's function.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Import {
    pub name: String,
    pub slot: u64,
}

pub(super) struct Elf<'a, R: ReadRef<'a>> {
    file: ElfFile64<'a, Endianness, R>,
}

/// Those of the library in this file.
pub fn imports(file: &std::fs::File) -> Result<Vec<Import>> {
    Ok(Elf::parse(&object::ReadCache::new(file))?.imports())
}

/// Those that the file defines, in the order of their addresses. A stripped file has none.
pub fn functions(file: &std::fs::File) -> Result<Vec<Symbol>> {
    Elf::parse(&object::ReadCache::new(file))?.functions()
}

impl<'a, R: ReadRef<'a>> Elf<'a, R> {
    pub fn parse(data: R) -> Result<Self> {
        let file = ElfFile64::parse(data).map_err(|cause| format!("it is not a 64-bit ELF file: {cause}"))?;
        Ok(Self { file })
    }

    pub fn modules(&self) -> Result<Vec<Packed<'a>>> {
        let mut modules = Vec::new();
        for name in FATBIN_SECTIONS {
            if let Some((start, size)) =
                self.file.section_by_name(name).and_then(|section| section.file_range())
            {
                modules.extend(fatbin::modules(self.file.data(), start, start.saturating_add(size))?);
            }
        }
        Ok(modules)
    }

    /// From the full symbol table, which `strip` removes.
    pub fn functions(&self) -> Result<Vec<Symbol>> {
        // One read of all names. Asking each symbol for its own would be 30,000 reads of the file.
        let Some(names) = self.file.section_by_name(".strtab") else { return Ok(Vec::new()) };
        let names = names.data().map_err(|cause| format!("its symbols cannot be read: {cause}"))?;
        let names = object::StringTable::new(names, 0, names.len() as u64);
        let functions =
            self.file.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.is_definition());
        let named = functions.filter_map(|symbol| {
            let name = names.get(symbol.elf_symbol().st_name.get(symbol.endian())).ok()?;
            let name = str::from_utf8(name).ok()?.to_owned();
            Some(Symbol { name, address: symbol.address(), size_bytes: symbol.size() })
        });
        let mut functions: Vec<Symbol> = named.collect();
        functions.sort_by_key(|symbol| symbol.address);
        for index in 1..functions.len() {
            let room_bytes = functions[index].address - functions[index - 1].address;
            let size_bytes = &mut functions[index - 1].size_bytes;
            *size_bytes = room_bytes.min(size_bytes.saturating_add(MOST_PADDING_BYTES)).max(*size_bytes);
        }
        Ok(functions)
    }

    pub fn imports(&self) -> Vec<Import> {
        let kinds = match self.file.architecture() {
            Architecture::X86_64 => [R_X86_64_JUMP_SLOT, R_X86_64_GLOB_DAT],
            Architecture::Aarch64 => [R_AARCH64_JUMP_SLOT, R_AARCH64_GLOB_DAT],
            _ => return Vec::new(),
        };
        let relocations = self.file.dynamic_relocations().into_iter().flatten();
        let imports =
            relocations.filter_map(|(slot, relocation)| match (relocation.flags(), relocation.target()) {
                (RelocationFlags::Elf { r_type }, RelocationTarget::Symbol(index))
                    if kinds.contains(&r_type) =>
                {
                    let symbol = self.file.dynamic_symbol_table()?.symbol_by_index(index).ok()?;
                    let name = Some(symbol).filter(ObjectSymbol::is_undefined)?.name().ok()?;
                    Some(Import { name: name.to_owned(), slot })
                }
                _ => None,
            });
        imports.collect()
    }
}
