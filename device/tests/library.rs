//! Reading a library: files of our own making, and NVIDIA's wheels.

#![cfg(target_os = "linux")]

use std::sync::Arc;

use collcheck_device::Image;
use collcheck_device::exec::Program;
use collcheck_device::ptx::ItemKind;
use collcheck_test_support::library::{Packing, elf, entry, fat_binary};
use collcheck_test_support::wheel;

fn module(target: u32, kernel: &str) -> String {
    format!(".version 9.0\n.target sm_{target}\n.address_size 64\n.visible .entry {kernel}() {{ ret; }}\n")
}

fn library(packing: Packing) -> Vec<u8> {
    let ptx = |target, kernel| entry(Some(&module(target, kernel)), target, packing);
    let first = fat_binary(&[entry(None, 120, packing), ptx(90, "old"), ptx(100, "new")]);
    elf(&[first, vec![0; 8], fat_binary(&[ptx(90, "other")])].concat(), &["new"])
}

#[test]
fn each_module_gives_its_newest_ptx_however_it_is_packed() {
    for packing in [Packing::Plain, Packing::Lz4, Packing::Zstd] {
        let image = Image::of_bytes(&library(packing)).unwrap();
        let catalog = Image::open(&image.path()).unwrap().catalog().unwrap();
        let names: Vec<_> = catalog.ids().map(|id| &catalog.item(id).name).collect();
        assert_eq!((catalog.target, format!("{names:?}")), (100, r#"["new", "other"]"#.to_owned()));
        assert_eq!(catalog.text(catalog.kernel("other").unwrap()).unwrap(), "other() { ret; }\n");
    }
}

#[test]
fn what_a_library_lacks_is_named() {
    let ptx = fat_binary(&[entry(Some(&module(90, "k")), 90, Packing::Plain)]);
    let mut huge = entry(Some(""), 90, Packing::Zstd);
    huge[60] = 1;
    for (file, expected) in [
        (b"#!/bin/sh".to_vec(), "not a 64-bit ELF file"),
        (elf(&fat_binary(&[entry(None, 90, Packing::Plain)]), &["k"]), "it has no PTX"),
        (elf(&ptx, &[]), "it has no symbols"),
        (elf(&ptx[..ptx.len() - 8], &["k"]), "does not fit"),
        (elf(&fat_binary(&[huge]), &["k"]), "past 268435456 bytes"),
    ] {
        let cause = Image::of_bytes(&file).err().unwrap();
        assert!(cause.contains(expected), "{cause}");
    }
}

#[test]
fn a_damaged_byte_is_refused_or_read_and_never_a_panic() {
    for packing in [Packing::Lz4, Packing::Zstd] {
        let whole = library(packing);
        let is_refused = |&at: &usize| {
            let mut damaged = whole.clone();
            damaged[at] ^= 0x81;
            Image::of_bytes(&damaged).is_err()
        };
        assert!((0..whole.len()).filter(is_refused).count() > 100);
    }
}

/// `multimem` is for NVSwitch, and the symmetric kernels for registered windows. The device has neither.
#[test]
#[ignore = "needs NCCL: run tests/run"]
fn every_instruction_of_nccls_collectives_is_known() {
    for version in [wheel::OLDEST, wheel::NEWEST] {
        let library = wheel::library(version);
        let catalog = Arc::new(Image::of_library(&library).unwrap().catalog().unwrap());
        let is_wanted = |&id: &_| {
            let item = catalog.item(id);
            matches!(item.kind, ItemKind::Kernel | ItemKind::Function)
                && ["ncclDevFunc_", "ncclDevKernel_", "oneRankReduce"]
                    .iter()
                    .any(|part| item.name.contains(part))
        };
        let ids: Vec<_> = catalog.ids().filter(is_wanted).collect();
        assert!(ids.len() > 600);
        for id in ids {
            let function = Program::new(catalog.clone()).function(id).unwrap();
            let unknown: Vec<_> =
                function.refused.iter().filter(|text| !text.starts_with("`multimem.")).collect();
            assert!(unknown.is_empty(), "{version}, {}: {unknown:?}", function.signature.name);
        }
    }
}
