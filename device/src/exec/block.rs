//! The warps that share memory and barriers.

use std::cell::RefCell;
use std::sync::Arc;

use super::Stop;
use super::access::{Local, Reach};
use super::grid::{Effort, Launch};
use super::program::Program;
use super::step::{Effects, Place};
use super::touched::Touched;
use super::wait::{Rest, Waiter};
use super::warp::Warp;
use crate::Fault;
use crate::library::ItemId;
use crate::memory::{AddressSpace, Words};
use crate::ptx::{Function, LANES, Mask};

pub(super) struct Block {
    /// Those that have not ended.
    warps: Vec<Waiter>,
    /// The launch's dynamic memory, then each of the program's variables.
    shared: Vec<Words>,
}

/// What a warp runs in.
pub(super) struct Surroundings<'a> {
    pub program: &'a mut Program,
    global: &'a AddressSpace,
    shared: &'a mut Vec<Words>,
    parameters: &'a Words,
    touched: Option<&'a RefCell<Touched>>,
}

impl Surroundings<'_> {
    #[inline(always)]
    pub fn reach<'a>(&'a self, local: &'a Local) -> Reach<'a> {
        let Self { global, parameters, touched, .. } = *self;
        Reach { global, variables: &self.program.variables, shared: self.shared, parameters, local, touched }
    }

    /// The function, with the shared memory that it brings.
    pub fn function(&mut self, id: ItemId) -> Result<Arc<Function>, String> {
        let function = self.program.function(id)?;
        add_shared(self.shared, self.program);
        Ok(function)
    }
}

fn add_shared(shared: &mut Vec<Words>, program: &Program) {
    let sizes = &program.shared_sizes[shared.len() - 1..];
    shared.extend(sizes.iter().map(|&size| Words::zeroed(size.into())));
}

impl Block {
    pub fn new(kernel: &Arc<Function>, launch: &Launch, block: [u32; 3], program: &Program) -> Self {
        let threads = launch.shape.threads() as u32;
        let warp = |first_thread: u32| {
            let lanes = !Mask::MAX.unbounded_shl(threads - first_thread);
            Waiter::new(Warp::new(kernel.clone(), Place { shape: launch.shape, block, first_thread }, lanes))
        };
        let mut shared = vec![Words::zeroed(launch.shared_bytes.into())];
        add_shared(&mut shared, program);
        Self { warps: (0..threads).step_by(LANES).map(warp).collect(), shared }
    }

    pub fn has_ended(&self) -> bool {
        self.warps.is_empty()
    }

    /// That of the warp that is most awake.
    pub fn rest(&self) -> Rest {
        self.warps.iter().map(|waiter| waiter.rest).min().unwrap_or(Rest::Stuck)
    }

    /// Gives each warp a turn.
    pub fn advance(
        &mut self,
        program: &mut Program,
        global: &AddressSpace,
        parameters: &Words,
        touched: Option<&RefCell<Touched>>,
        effort: Effort,
    ) -> Result<Effects, Fault> {
        let mut around = Surroundings { program, global, shared: &mut self.shared, parameters, touched };
        let mut all = Effects::default();
        for waiter in &mut self.warps {
            // Once one has moved, the others may be about to, and a proof would be wasted.
            let effort = if all.has_moved { Effort::Run } else { effort };
            let effects = waiter.advance(&mut around, effort).map_err(|stop| fault(*stop, &waiter.warp))?;
            all.has_moved |= effects.has_moved;
            all.is_visible |= effects.is_visible;
        }
        if all.has_moved {
            self.warps.retain(|waiter| !waiter.warp.paths.is_empty());
            self.release_barriers();
        }
        Ok(all)
    }

    /// A warp arrives as 32 threads, once all its threads that have not ended are there.
    fn release_barriers(&mut self) {
        for index in 0..self.warps.len() {
            let Some((barrier, _)) = self.warps[index].warp.barrier() else { continue };
            let vote = |waiter: &Waiter| {
                waiter.warp.barrier().filter(|at| at.0.number == barrier.number).map(|at| at.1)
            };
            let needed = barrier.threads.map_or(self.warps.len(), |threads| threads as usize / LANES);
            if self.warps.iter().filter_map(vote).count() >= needed {
                let votes = self.warps.iter().filter_map(vote).take(needed);
                let votes = votes.fold([0, 0], |[no, yes], own| [no + own[0], yes + own[1]]);
                for waiter in self.warps.iter_mut().filter(|waiter| vote(waiter).is_some()).take(needed) {
                    waiter.warp.release_barrier(votes);
                    waiter.rest = Rest::Awake;
                }
            }
        }
    }
}

fn fault(stop: Stop, warp: &Warp) -> Fault {
    match stop {
        Stop::Lacks(what) => Fault::Lacks(what),
        Stop::Illegal { lane, what } => {
            let name = |frame: usize| &warp.stack.frames[frame].function.signature.name;
            let (thread, [x, y, z]) = (warp.place.first_thread as usize + lane, warp.place.block);
            let inside =
                if warp.running == 0 { String::new() } else { format!(", in `{}`", name(warp.running)) };
            Fault::Kernel {
                kernel: name(0).clone(),
                cause: format!("{what} (thread {thread} of block {x},{y},{z}{inside})"),
            }
        }
    }
}
