//! Any bytes as a CUDA library, as the fat binaries in one, and as damage to a good one.

#![no_main]

use std::sync::LazyLock;

use collcheck_device::Image;
use collcheck_test_support::library::{Packing, elf, entry, fat_binary};

static GOOD: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let ptx = Some(".target sm_90\n.visible .entry k() { ret; ret; ret; ret; }\n.global .u8 x[2] = {1, 1};");
    let modules =
        [Packing::Plain, Packing::Lz4, Packing::Zstd].map(|packing| fat_binary(&[entry(ptx, 90, packing)]));
    elf(&modules.concat(), &["k", "cudaMalloc"])
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut damaged = GOOD.clone();
    for &[high, low, byte] in bytes.as_chunks().0.iter().take(12) {
        damaged[usize::from(u16::from_be_bytes([high, low])) % GOOD.len()] = byte;
    }
    for file in [bytes, &elf(bytes, &["k"]), &damaged] {
        if let Ok(image) = Image::of_bytes(file) {
            let catalog = image.catalog().unwrap();
            catalog.ids().for_each(|id| drop(catalog.text(id).unwrap()));
        }
    }
});
