//! One device with one buffer, and short ways to write kernels for it.

use std::sync::Arc;

use collcheck_device::exec::{Effort, Grid, Launch, Program, Progress, Shape};
use collcheck_device::library::Catalog;
use collcheck_device::memory::{AddressSpace, Location};
use collcheck_device::{Fault, Image};
use proptest::test_runner::{Config, RngSeed};

pub const BUFFER_BYTES: u64 = 1 << 16;

pub struct Rig {
    catalog: Arc<Catalog>,
    program: Program,
    pub memory: AddressSpace,
    pub buffer: u64,
}

/// `PROPTEST_CASES` runs more.
pub fn seeded(cases: u32) -> Config {
    let cases = if std::env::var_os("PROPTEST_CASES").is_some() { Config::default().cases } else { cases };
    Config { cases, rng_seed: RngSeed::Fixed(13), failure_persistence: None, ..Config::default() }
}

/// A module with a kernel `k`. `%buffer` is its one parameter, `%t` the thread's number in the
/// grid, and `%mine` the address of the 64-bit word of that number.
pub fn module(declarations: &str, body: &str) -> String {
    format!(
        ".version 9.0\n.target sm_120\n.address_size 64\n{declarations}
        .visible .entry k(.param .u64 buffer) {{
            .reg .pred %p<9>; .reg .b16 %h<9>; .reg .b32 %r<9>, %t; .reg .b64 %d<9>, %buffer, %mine;
            ld.param.u64 %buffer, [buffer];
            mov.u32 %t, %tid.x; mov.u32 %r0, %ntid.x; mov.u32 %r1, %ctaid.x;
            mad.lo.u32 %t, %r0, %r1, %t;
            mad.wide.u32 %mine, %t, 8, %buffer;
            {body}
        }}"
    )
}

impl Rig {
    pub fn new(body: &str) -> Self {
        Self::of_modules(&[&module("", body)])
    }

    pub fn of_modules(modules: &[&str]) -> Self {
        let catalog = Arc::new(Image::of_modules(modules).unwrap().catalog().unwrap());
        let mut memory = AddressSpace::default();
        let buffer = memory.allocate(BUFFER_BYTES, Location::Device(0)).unwrap();
        Self { program: Program::new(catalog.clone()), catalog, memory, buffer }
    }

    pub fn launch_shape(&mut self, shape: Shape) -> Result<Grid, Fault> {
        let (kernel, parameters) = (self.catalog.kernel("k").unwrap(), self.buffer.to_le_bytes().to_vec());
        Grid::new(Launch { kernel, shape, shared_bytes: 1024, parameters }, &mut self.program)
    }

    pub fn launch(&mut self, blocks: u32, threads: u32) -> Grid {
        self.launch_shape(Shape { grid: [blocks, 1, 1], block: [threads, 1, 1] }).unwrap()
    }

    pub fn step(&mut self, grid: &mut Grid, effort: Effort) -> Result<Progress, Fault> {
        grid.advance(&mut self.program, &self.memory, effort)
    }

    /// Runs it until it has finished or rests.
    pub fn settle(&mut self, grid: &mut Grid, effort: Effort) -> Result<Progress, Fault> {
        for _ in 0..100_000 {
            match self.step(grid, effort)? {
                Progress::Moved { .. } | Progress::Working => {}
                // The first pass only finds that it dozes, and the next one proves it.
                Progress::Dozing if effort == Effort::Prove => return self.step(grid, effort),
                progress => return Ok(progress),
            }
        }
        panic!("it never comes to rest")
    }

    /// The first word of each thread, once all have ended.
    pub fn run(&mut self, blocks: u32, threads: u32) -> Result<Vec<u64>, Fault> {
        let mut grid = self.launch(blocks, threads);
        assert_eq!(self.settle(&mut grid, Effort::Run)?, Progress::Finished);
        Ok(self.words(0, (blocks * threads) as usize))
    }

    pub fn words(&self, first: u64, count: usize) -> Vec<u64> {
        let mut bytes = vec![[0; 8]; count];
        self.memory.read(self.buffer + 8 * first, bytes.as_flattened_mut()).unwrap();
        bytes.into_iter().map(u64::from_le_bytes).collect()
    }

    pub fn set_words(&self, first: u64, words: &[u64]) {
        let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        self.memory.write(self.buffer + 8 * first, &bytes).unwrap();
    }
}

/// Runs statements that set `%d0` from `%d1` to `%d4`, with one thread for each case. Registers
/// have no width here, so the bits above an operand's type are there to be disregarded.
pub fn compute(statements: &str, cases: &[[u64; 4]]) -> Vec<u64> {
    let loads: String = (1..=4).map(|n| format!("ld.u64 %d{n}, [%mine+{}];", n * 8192)).collect();
    let mut rig = Rig::new(&format!("{loads} {statements}; st.u64 [%mine], %d0;"));
    let run = |cases: &[[u64; 4]]| {
        (0..4).for_each(|n| {
            rig.set_words((n as u64 + 1) * 1024, &Vec::from_iter(cases.iter().map(|case| case[n])))
        });
        rig.run(1, cases.len() as u32).unwrap()
    };
    cases.chunks(1024).flat_map(run).collect()
}
