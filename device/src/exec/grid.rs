//! One launch of a kernel, while it runs.

use std::cell::RefCell;
use std::sync::Arc;

use super::block::Block;
use super::program::Program;
use super::touched::Touched;
use super::wait::Rest;
use crate::Fault;
use crate::library::ItemId;
use crate::memory::{AddressSpace, Words};
use crate::ptx::Function;

/// More blocks than this wait for others to end, as on a GPU with this many multiprocessors.
pub const MOST_RESIDENT_BLOCKS: usize = 64;
/// What a launch may ask for. This is the limit of compute capability 12.0.
pub const MOST_SHARED_BYTES: u32 = 99 << 10;
const MOST_THREADS: u64 = 1024;

/// A request to run a kernel. It is plain data, so it can be kept and run again.
#[derive(Clone, Debug)]
pub struct Launch {
    pub kernel: ItemId,
    pub shape: Shape,
    pub shared_bytes: u32,
    /// Laid out as the kernel's signature says.
    pub parameters: Vec<u8>,
}

/// The sizes along x, y and z.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub grid: [u32; 3],
    pub block: [u32; 3],
}

/// How hard to look at warps that doze.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effort {
    /// Leave them until something that they read has changed.
    Run,
    /// Run each until it moves or is proved stuck, which takes about a millisecond in NCCL's loops.
    Prove,
}

/// The result of giving every warp a turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Finished,
    /// `is_visible` if it may have changed memory that the host or another device can see.
    Moved {
        is_visible: bool,
    },
    /// Nothing has changed yet, but a warp has more to do.
    Working,
    /// All warps seem to wait.
    Dozing,
    /// It never moves again unless its memory is changed from outside.
    Stuck,
}

pub struct Grid {
    launch: Launch,
    kernel: Arc<Function>,
    parameters: Words,
    resident: Vec<Block>,
    started_blocks: u64,
    touched: Option<RefCell<Touched>>,
}

fn product(sizes: [u32; 3]) -> u64 {
    sizes.iter().fold(1, |product, &size| product.saturating_mul(size.into()))
}

impl Shape {
    pub fn threads(&self) -> u64 {
        product(self.block)
    }
}

impl Launch {
    /// Whether a GPU would take a launch of these sizes.
    pub fn is_possible(&self) -> bool {
        (1..=MOST_THREADS).contains(&self.shape.threads())
            && product(self.shape.grid) > 0
            && self.shared_bytes <= MOST_SHARED_BYTES
    }
}

impl Grid {
    /// The launch must be [possible](Launch::is_possible).
    pub fn new(mut launch: Launch, program: &mut Program) -> Result<Self, Fault> {
        assert!(launch.is_possible());
        let kernel = program.function(launch.kernel).map_err(Fault::Lacks)?;
        // NCCL passes only the part of its one large parameter that it has filled.
        launch.parameters.resize(kernel.signature.parameters.last().map_or(0, |last| last.end() as usize), 0);
        let parameters = Words::of_bytes(&launch.parameters);
        Ok(Self { launch, kernel, parameters, resident: Vec::new(), started_blocks: 0, touched: None })
    }

    pub fn note_what_it_touches(&mut self) {
        self.touched = Some(RefCell::default());
    }

    pub fn into_touched(self) -> Touched {
        self.touched.unwrap_or_default().into_inner()
    }

    pub fn advance(
        &mut self,
        program: &mut Program,
        memory: &AddressSpace,
        effort: Effort,
    ) -> Result<Progress, Fault> {
        let grid = self.launch.shape.grid;
        while self.resident.len() < MOST_RESIDENT_BLOCKS && self.started_blocks < product(grid) {
            let (number, [width, height, _]) = (self.started_blocks, grid.map(u64::from));
            let place =
                [number % width, number / width % height, number / width / height].map(|index| index as u32);
            self.resident.push(Block::new(&self.kernel, &self.launch, place, program));
            self.started_blocks += 1;
        }
        let (mut has_moved, mut is_visible) = (false, false);
        for block in &mut self.resident {
            let effects = block.advance(program, memory, &self.parameters, self.touched.as_ref(), effort)?;
            has_moved |= effects.has_moved;
            is_visible |= effects.is_visible;
        }
        self.resident.retain(|block| !block.has_ended());
        Ok(match self.resident.iter().map(Block::rest).min() {
            None if self.started_blocks == product(grid) => Progress::Finished,
            _ if has_moved => Progress::Moved { is_visible },
            None | Some(Rest::Awake | Rest::Spinning) => Progress::Working,
            Some(Rest::Dozing) => Progress::Dozing,
            Some(Rest::Stuck) => Progress::Stuck,
        })
    }
}
