//! The thread that runs the work of all this process's devices.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::{Machine, Owner, StreamId, Until, Work};
use crate::Fault;
use crate::exec::{Effort, Grid, Program, Progress};
use crate::host::{self, DEEP_SLEEP, News};
use crate::library::Catalog;

/// How long kernels doze before they are looked at closely, if nobody has asked for that.
const PATIENCE: Duration = Duration::from_millis(100);

struct Engine {
    machine: &'static Machine,
    programs: Programs,
    running: Vec<Running>,
}

/// By the address of the catalog, and the device.
#[derive(Default)]
struct Programs(FxHashMap<(usize, u32), Program>);

impl Programs {
    fn of(&mut self, machine: &Machine, owner: Option<&Owner>, device: u32) -> &mut Program {
        self.of_catalog(owner.map_or(&machine.catalog, |owner| owner.catalog), device)
    }

    fn of_catalog(&mut self, catalog: &Arc<Catalog>, device: u32) -> &mut Program {
        self.0.entry((Arc::as_ptr(catalog).addr(), device)).or_insert_with(|| Program::new(catalog.clone()))
    }
}

struct Running {
    stream: StreamId,
    device: u32,
    job: Job,
}

enum Job {
    Kernel(Box<Grid>, Option<Owner>),
    Await { address: u64, until: Until },
}

/// What a pass over all work has come to, from the most active to the least.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Pass {
    Moved,
    Working,
    Dozing,
    Settled,
}

pub(super) fn run(machine: &'static Machine) -> ! {
    let mut engine = Engine { machine, programs: Programs::default(), running: Vec::new() };
    // When a kernel last moved or was looked at closely, and the stirs that have been answered.
    let (mut quiet_since, mut stirs) = (Instant::now(), 0);
    loop {
        let (ticket, stirs_now) = (machine.bell.ticket(), host::stirs());
        let mut pass = engine.pass(Effort::Run).unwrap_or_else(|fault| machine.fail(fault));
        if pass == Pass::Dozing && (stirs != stirs_now || quiet_since.elapsed() >= PATIENCE) {
            pass = engine.pass(Effort::Prove).unwrap_or_else(|fault| machine.fail(fault));
            quiet_since = Instant::now();
        }
        match pass {
            Pass::Moved => quiet_since = Instant::now(),
            Pass::Working => {}
            Pass::Dozing | Pass::Settled => {
                stirs = stirs_now;
                let time = if pass == Pass::Settled { DEEP_SLEEP } else { PATIENCE };
                let has_kernels = !engine.running.is_empty();
                machine.is_settled.store(pass == Pass::Settled, Ordering::SeqCst);
                machine.bell.wait(
                    ticket,
                    has_kernels && machine.settings.devices > 1,
                    has_kernels.then_some(time),
                );
                machine.is_settled.store(false, Ordering::SeqCst);
            }
        }
    }
}

fn look_at(machine: &Machine, address: u64, until: Until) -> Result<Progress, Fault> {
    let (mut word, size_bytes) = ([0; 8], if matches!(until, Until::Equal(_)) { 4 } else { 8 });
    machine.memory().read(address, &mut word[..size_bytes]).ok_or_else(|| Fault::Kernel {
        kernel: "wait".to_owned(),
        cause: format!("for {address:#x} reads memory that has been freed"),
    })?;
    let has_reached = match until {
        Until::AtLeast(least) => u64::from_le_bytes(word).wrapping_sub(least).cast_signed() >= 0,
        Until::Equal(value) => u64::from_le_bytes(word) == u64::from(value),
    };
    Ok(if has_reached { Progress::Finished } else { Progress::Stuck })
}

impl Engine {
    fn pass(&mut self, effort: Effort) -> Result<Pass, Fault> {
        let machine = self.machine;
        let mut pass = if self.start_work()? { Pass::Moved } else { Pass::Settled };
        let (mut index, mut has_stored) = (0, false);
        while let Some(Running { device, job, .. }) = self.running.get_mut(index) {
            let progress = match job {
                Job::Kernel(grid, owner) => {
                    let program = self.programs.of(machine, owner.as_ref(), *device);
                    grid.advance(program, &machine.memory(), effort)?
                }
                Job::Await { address, until } => look_at(machine, *address, *until)?,
            };
            has_stored |= matches!(progress, Progress::Finished | Progress::Moved { is_visible: true });
            pass = pass.min(match progress {
                Progress::Finished | Progress::Moved { .. } => Pass::Moved,
                Progress::Working => Pass::Working,
                Progress::Dozing => Pass::Dozing,
                Progress::Stuck => Pass::Settled,
            });
            if progress == Progress::Finished {
                let Running { stream, job, .. } = self.running.remove(index);
                if let Job::Kernel(grid, Some(owner)) = job {
                    (owner.on_end)(grid.into_touched());
                }
                machine.finish(stream);
            } else {
                index += 1;
            }
        }
        if pass == Pass::Moved {
            host::note_move();
        }
        if has_stored {
            host::announce(News::Stores);
            if machine.settings.devices > 1 {
                machine.bell.ring_peers();
            }
        }
        Ok(pass)
    }

    /// Returns whether there was any. This is the one place that decides when a kernel starts.
    fn start_work(&mut self) -> Result<bool, Fault> {
        let machine = self.machine;
        let mut taken: Vec<u32> = self.running.iter().map(|running| running.device).collect();
        let policy = machine.settings.policy;
        let ready = machine.streams().take_ready(|device, is_oldest| {
            let in_use = taken.iter().filter(|&&other| other == device).count();
            let may_start = policy.kernel_slots.is_none_or(|slots| in_use < slots)
                && (is_oldest || !policy.in_launch_order);
            taken.extend(may_start.then_some(device));
            may_start
        });
        let has_work = !ready.is_empty();
        for (stream, device, work) in ready {
            match work {
                Work::Kernel(launch, owner) => {
                    let mut grid = Grid::new(launch, self.programs.of(machine, owner.as_ref(), device))?;
                    if owner.is_some() {
                        grid.note_what_it_touches();
                    }
                    self.running.push(Running { stream, device, job: Job::Kernel(Box::new(grid), owner) });
                }
                Work::Await { address, until } => {
                    self.running.push(Running { stream, device, job: Job::Await { address, until } });
                }
                // NCCL's functions can wait for a kernel, so they must not hold this thread.
                Work::Host(function) => {
                    let thread = std::thread::Builder::new().stack_size(8 << 20).spawn(move || {
                        function();
                        machine.finish(stream);
                    });
                    thread.map_err(|cause| Fault::Lacks(format!("a thread for a host function: {cause}")))?;
                }
                Work::Memory(work) => {
                    work.perform(machine);
                    machine.finish(stream);
                }
                Work::Variable(copy) => {
                    let program = self.programs.of_catalog(copy.variable.catalog, device);
                    copy.perform(machine, program.variable(copy.variable.id).map_err(Fault::Lacks)?);
                    machine.finish(stream);
                }
                Work::Wait(_) | Work::AfterKernels => unreachable!("the streams end their own waits"),
            }
        }
        Ok(has_work)
    }
}
