//! This process's devices: their memory, their streams, and the thread that runs their work.

mod engine;
mod graph;
mod streams;
mod work;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{
    Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard,
};

use rustc_hash::FxHashMap;

pub(crate) use graph::{Events, Graph, Node, Step, UserObject};
pub(crate) use streams::{Mark, StreamId, Streams};
pub(crate) use work::{MemoryWork, Owner, Until, VariableCopy, Work};

use crate::host::{self, Bell, News};
use crate::library::{Catalog, ItemId};
use crate::memory::AddressSpace;
use crate::{Fault, lock};

/// What the driver calls each device.
pub const NAME: &str = "software device, not a GPU";

pub struct Settings {
    /// How many devices this process's host has.
    pub devices: u32,
    /// Whether they can reach one another's memory.
    pub has_peer_access: bool,
    pub policy: Policy,
    /// Called on whichever thread meets the fault. That thread then stops for good, so this should
    /// report the fault to somebody who ends the process.
    pub on_fault: Box<dyn Fn(Fault) + Send + Sync>,
}

/// The choices that CUDA leaves to a driver. The default is the most lenient driver.
#[derive(Clone, Copy, Debug, Default)]
pub struct Policy {
    /// The most kernels that run at once on one device.
    pub kernel_slots: Option<usize>,
    /// Whether a kernel starts only once all that were launched before it on its device have. A copy
    /// by the driver, or a stream memory operation, then also waits for the last of them to end.
    pub in_launch_order: bool,
    /// Whether freeing memory first waits for all work of the current device.
    pub free_waits: bool,
    /// A launch first waits for the kernel that is so many back on its device, at least 1.
    pub queue_depth: Option<usize>,
}

pub(crate) struct Machine {
    pub settings: Settings,
    pub catalog: Arc<Catalog>,
    /// By the address of the host function that names it.
    pub kernels: FxHashMap<u64, ItemId>,
    memory: RwLock<AddressSpace>,
    streams: Mutex<Streams>,
    work_ended: Condvar,
    pub bell: Bell,
    /// Whether the engine sleeps with no kernel, or with only those that it has proved stuck.
    is_settled: AtomicBool,
}

static MACHINE: OnceLock<Machine> = OnceLock::new();

/// `None` before [`attach`](crate::attach).
pub(crate) fn machine() -> Option<&'static Machine> {
    MACHINE.get()
}

impl Machine {
    pub fn start(
        settings: Settings,
        catalog: Catalog,
        kernels: FxHashMap<u64, ItemId>,
        bell: Bell,
    ) -> Result<(), String> {
        let (streams, catalog) = (Mutex::new(Streams::new(settings.devices)), Arc::new(catalog));
        let (memory, work_ended, is_settled) = Default::default();
        let machine = Self { settings, catalog, kernels, memory, streams, work_ended, bell, is_settled };
        MACHINE.set(machine).map_err(|_| "the software device is attached already")?;
        Self::start_engine()
    }

    pub fn start_engine() -> Result<(), String> {
        let engine =
            std::thread::Builder::new().name("device".to_owned()).spawn(|| engine::run(MACHINE.wait()));
        engine.map(drop).map_err(|cause| format!("cannot start the device's thread: {cause}"))
    }

    pub fn memory(&self) -> RwLockReadGuard<'_, AddressSpace> {
        self.memory.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn memory_mut(&self) -> RwLockWriteGuard<'_, AddressSpace> {
        self.memory.write().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn streams(&self) -> MutexGuard<'_, Streams> {
        lock(&self.streams)
    }

    pub fn is_settled(&self) -> bool {
        self.is_settled.load(Ordering::SeqCst)
    }

    /// Returns false if there is no such stream.
    pub fn submit(&self, stream: StreamId, work: Work) -> bool {
        let mut streams = self.streams();
        if !streams.push(stream, work) {
            return false;
        }
        // Setting up a communicator takes hundreds of small copies. Waking the engine for each
        // would cost more than making it here.
        let at_once = streams.take_if_brief(stream);
        let is_idle = streams.mark(stream).is_some_and(|mark| streams.has_passed(mark));
        drop(streams);
        host::note_move();
        match at_once {
            Some(work) => {
                work.perform(self);
                self.finish(stream);
            }
            None if is_idle => {}
            None => self.bell.ring(),
        }
        true
    }

    /// For work that has been taken from the stream.
    fn finish(&self, stream: StreamId) {
        let has_more = self.streams().finish(stream);
        self.work_ended.notify_all();
        host::note_move();
        host::announce(News::Completion);
        if has_more {
            self.bell.ring();
        }
    }

    pub fn wait_for(&self, marks: &[Mark]) {
        let is_pending = |streams: &mut Streams| !marks.iter().all(|&mark| streams.has_passed(mark));
        if is_pending(&mut self.streams()) {
            // The caller may have set an abort flag, and wait for kernels and threads to see it.
            host::stir();
            drop(self.work_ended.wait_while(self.streams(), is_pending));
        }
    }

    pub fn fail(&self, fault: Fault) -> ! {
        // This process must never be taken for one that hangs.
        let _for_ever = host::Timer::start();
        (self.settings.on_fault)(fault);
        loop {
            std::thread::park();
        }
    }
}
