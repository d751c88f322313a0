//! Files that have the form of a CUDA library, around PTX of our own.

use object::write::{Object, StandardSection, Symbol, SymbolSection};
use object::{Architecture, BinaryFormat, Endianness, SectionKind, SymbolFlags, SymbolKind, SymbolScope};

#[derive(Clone, Copy, Debug)]
pub enum Packing {
    Plain,
    Lz4,
    Zstd,
}

/// One entry of a fat binary: PTX, or with `None` machine code, for this compute capability.
pub fn entry(ptx: Option<&str>, target: u32, packing: Packing) -> Vec<u8> {
    let text = [ptx.unwrap_or("machine code").as_bytes(), &[0]].concat();
    let (flags, mut stored): (u64, _) = match packing {
        Packing::Plain => (0, text.clone()),
        Packing::Lz4 => (0x2000, lz4_flex::compress(&text)),
        Packing::Zstd => (
            0x8000,
            ruzstd::encoding::compress_to_vec(&text[..], ruzstd::encoding::CompressionLevel::Fastest),
        ),
    };
    let mut header = [0; 64];
    let mut set = |at: usize, bytes: &[u8]| header[at..][..bytes.len()].copy_from_slice(bytes);
    set(0, &[if ptx.is_some() { 1 } else { 2 }]);
    set(4, &64u32.to_le_bytes());
    set(16, &(stored.len() as u32).to_le_bytes());
    stored.resize(stored.len().next_multiple_of(8), 0);
    set(8, &(stored.len() as u64).to_le_bytes());
    set(28, &target.to_le_bytes());
    set(40, &flags.to_le_bytes());
    set(56, &(text.len() as u64).to_le_bytes());
    [&header[..], &stored].concat()
}

pub fn fat_binary(entries: &[Vec<u8>]) -> Vec<u8> {
    let contents = entries.concat();
    [&0xBA55_ED50u32.to_le_bytes()[..], &[1, 0, 16, 0], &(contents.len() as u64).to_le_bytes(), &contents]
        .concat()
}

/// An ELF file with these fat binaries, and a host function of each name.
pub fn elf(fat_binaries: &[u8], functions: &[&str]) -> Vec<u8> {
    let mut file = Object::new(BinaryFormat::Elf, Architecture::X86_64, Endianness::Little);
    let section = file.add_section(Vec::new(), b".nv_fatbin".to_vec(), SectionKind::ReadOnlyData);
    file.append_section_data(section, fat_binaries, 8);
    let text = file.section_id(StandardSection::Text);
    for name in functions {
        let value = file.append_section_data(text, &[0xc3; 16], 16);
        file.add_symbol(Symbol {
            name: name.as_bytes().to_vec(),
            value,
            size: 16,
            kind: SymbolKind::Text,
            scope: SymbolScope::Compilation,
            weak: false,
            section: SymbolSection::Section(text),
            flags: SymbolFlags::None,
        });
    }
    file.write().expect("a well-formed object")
}
