//! What a stream can be given. It is plain data, so that it can be kept and given again.

use std::sync::Arc;

use super::{Machine, Mark};
use crate::Fault;
use crate::exec::{Launch, Touched};
use crate::library::{Catalog, DeviceVariable};
use crate::memory::Words;

#[derive(Clone)]
pub(crate) enum Work {
    /// Of the library, or with an owner, of the program.
    Kernel(Launch, Option<Owner>),
    /// A function of the program's, which runs on a thread of its own.
    Host(Arc<dyn Fn() + Send + Sync>),
    Wait(Mark),
    /// A wait for the last kernel that its device has been given by then.
    AfterKernels,
    /// A wait for a word of memory to have a value. A device queues it as a kernel.
    Await {
        address: u64,
        until: Until,
    },
    Memory(MemoryWork),
    Variable(VariableCopy),
}

/// A copy between a part of a variable and an allocation. Both ranges were checked when it was submitted.
#[derive(Clone)]
pub(crate) struct VariableCopy {
    pub variable: DeviceVariable,
    pub offset: u64,
    pub size_bytes: u64,
    pub allocation: u64,
    pub is_to_variable: bool,
}

impl VariableCopy {
    pub(super) fn perform(&self, machine: &Machine, variable: &Words) {
        let (window, mut bytes) = (variable.window(0), vec![0; self.size_bytes as usize]);
        if self.is_to_variable {
            machine.memory().read(self.allocation, &mut bytes);
            (self.offset..).zip(bytes).for_each(|(at, byte)| window.store(at, 1, byte.into()));
        } else {
            (self.offset..).zip(&mut bytes).for_each(|(at, byte)| *byte = window.load(at, 1) as u8);
            machine.memory().write(self.allocation, &bytes);
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Until {
    /// A word of 64 bits, in wrapping order.
    AtLeast(u64),
    Equal(u32),
}

/// Where one of the program's own kernels is from, and who hears what it has touched when it ends.
#[derive(Clone)]
pub(crate) struct Owner {
    /// It is never dropped, so its address names it.
    pub catalog: &'static Arc<Catalog>,
    pub on_end: Arc<dyn Fn(Touched) + Send + Sync>,
}

/// Work that cannot wait for anything.
#[derive(Clone)]
pub(crate) enum MemoryWork {
    Copy {
        to: u64,
        from: u64,
        size_bytes: u64,
    },
    /// A copy from pageable memory, which is read when it is submitted.
    Write {
        to: u64,
        bytes: Vec<u8>,
    },
    Fill {
        start: u64,
        byte: u8,
        size_bytes: u64,
    },
    Free {
        start: u64,
    },
}

impl Work {
    pub(super) fn is_queued_as_kernel(&self) -> bool {
        matches!(self, Self::Kernel(..) | Self::Await { .. })
    }
}

impl MemoryWork {
    /// Its ranges were checked when it was submitted, but may have been freed since.
    pub(super) fn perform(&self, machine: &Machine) {
        let (done, address) = match *self {
            Self::Copy { to, from, size_bytes } => (machine.memory().copy(to, from, size_bytes), to),
            Self::Write { to, ref bytes } => (machine.memory().write(to, bytes), to),
            Self::Fill { start, byte, size_bytes } => (machine.memory().fill(start, byte, size_bytes), start),
            Self::Free { start } => return machine.memory_mut().remove(start),
        };
        if done.is_none() {
            let cause = format!("for {address:#x} touches memory that was freed before its turn");
            machine.fail(Fault::Kernel { kernel: "copy".to_owned(), cause })
        }
        // Another process may be waiting for a word of it.
        if matches!(self, Self::Copy { .. }) && machine.settings.has_peer_access {
            machine.bell.ring_peers();
        }
    }
}
