//! Any text as a PTX module: it is outlined, each function is parsed, and each kernel gets a few turns.

#![no_main]

use std::sync::Arc;

use collcheck_device::Image;
use collcheck_device::exec::{Effort, Grid, Launch, Program, Progress, Shape};
use collcheck_device::memory::{AddressSpace, Location};
use collcheck_device::ptx::ItemKind;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(image) = Image::of_modules(&[text]) else { return };
    let catalog = Arc::new(image.catalog().unwrap());
    let (mut program, mut memory) = (Program::new(catalog.clone()), AddressSpace::default());
    let parameters = memory.allocate(4096, Location::Host).unwrap().to_le_bytes().to_vec();
    for id in catalog.ids() {
        match catalog.item(id).kind {
            ItemKind::Function => _ = program.function(id),
            ItemKind::Kernel => {
                let shape = Shape { grid: [1; 3], block: [40, 1, 1] };
                let launch = Launch { kernel: id, shape, shared_bytes: 64, parameters: parameters.clone() };
                let Ok(mut grid) = Grid::new(launch, &mut program) else { continue };
                let mut is_stuck = false;
                for effort in [[Effort::Run; 8].as_slice(), &[Effort::Prove, Effort::Run]].concat() {
                    let Ok(progress) = grid.advance(&mut program, &memory, effort) else { break };
                    assert!(!is_stuck || progress == Progress::Stuck, "a stuck kernel has moved by itself");
                    is_stuck = progress == Progress::Stuck;
                }
            }
            _ => {}
        }
    }
});
