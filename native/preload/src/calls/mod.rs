//! The functions that stand before CUDA's, NCCL's and MPI's. Each notes its call and passes it on.

mod cuda;
mod favours;
mod first_use;
mod kernels;
mod mpi;
mod nccl;
mod per_thread;
mod side_streams;
mod variables;

pub use kernels::finish as finish_kernels;

use std::ffi::c_void;
use std::sync::atomic::{AtomicPtr, Ordering::SeqCst};
use std::time::{Duration, Instant};

use collcheck_device::Code;
use collcheck_notes::{Cause, Note, Target, What};

use crate::lookup::{self, cached};
use crate::polls::Loop;
use crate::process::{SOFTWARE, process};
use crate::threads::{Answer, Doing, InCall, Inside};
use crate::{lock, objects, software};

/// Exports a function for each name. Its body gets a [`Call`], and returns the status.
macro_rules! noted {
    ($($(#[doc = $doc:literal])* fn $($name:ident)|+ ($($arguments:tt)*) => $body:expr;)*) => {
        $(crate::calls::noted!(@each [$($name)+] ($($arguments)*) $body);)*
    };
    (@pass stream $argument:ident) => { crate::calls::side_streams::passed($argument) };
    (@pass $name:ident $argument:ident) => { $argument };
    (@each [$($name:ident)+] $arguments:tt $body:expr) => {
        $(crate::calls::noted!(@ $name $arguments $body);)+
    };
    (@ $name:ident ($($argument:ident: $type:ty),*) $body:expr) => {
        #[unsafe(no_mangle)]
        extern "C" fn $name($($argument: $type),*) -> u32 {
            let real = || crate::lookup::next!($name($($type),*) -> u32)($(crate::calls::noted!(@pass $argument $argument)),*);
            crate::calls::Call::make(stringify!($name), &real, $body)
        }
    };
}
use noted;

/// The same for calls that order nothing and touch no buffer. Each has at most six arguments, and none is a float.
macro_rules! passed_on {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name(a: u64, b: u64, c: u64, d: u64, e: u64, f: u64) -> u64 {
            let _call = crate::calls::enter();
            crate::lookup::next!($name(u64, u64, u64, u64, u64, u64) -> u64)(a, b, c, d, e, f)
        }
    )*};
}
use passed_on;

/// A pointer of the caller's, to a result or an argument. It only ever comes from C.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Pointer<T>(*mut T);

impl<T: Copy> Pointer<T> {
    fn get(self) -> Option<T> {
        self.list(1).pop()
    }

    /// `count` must be the caller's own argument for it.
    fn list(self, count: i32) -> Vec<T> {
        let count = if self.0.is_null() { 0 } else { count.max(0) as usize };
        // SAFETY: the caller's contract.
        (0..count).map(|index| unsafe { self.0.add(index).read_unaligned() }).collect()
    }

    fn set(self, value: T) {
        if !self.0.is_null() {
            // SAFETY: the caller's contract.
            unsafe { self.0.write_unaligned(value) };
        }
    }
}

impl Pointer<u64> {
    /// What a call that succeeded has left there.
    fn made(self) -> u64 {
        self.get().unwrap_or(0)
    }
}

/// `None` unless the program itself is the caller.
fn enter() -> Option<InCall> {
    let call = (Inside::now() == Inside::Program).then(|| InCall::start(Inside::Cuda, Doing::Call))?;
    objects::scan();
    software::attach();
    Some(call)
}

/// A call of the program's, which has not been passed on yet.
struct Call<'a> {
    name: &'a str,
    real: &'a dyn Fn() -> u32,
    entered: InCall,
}

impl<'a> Call<'a> {
    fn make(name: &'a str, real: &'a dyn Fn() -> u32, body: impl FnOnce(&Self) -> u32) -> u32 {
        if Inside::now() == Inside::Mpi && name.starts_with("nccl") {
            let _inside = Inside::Cuda.enter();
            process()
                .journal
                .write(&Note { call: format!("{name} inside MPI"), ..Note::new(What::Unseen {}) });
            return real();
        }
        enter().map_or_else(real, |entered| body(&Self { name, real, entered }))
    }

    fn pass_on(&self) -> u32 {
        if self.name.starts_with("nccl") {
            collcheck_device::keeping_last_error(self.real)
        } else {
            (self.real)()
        }
    }

    fn note(&self, what: What) -> Note {
        let (device, mut state) = (current_device(), lock(&self.entered.thread.state));
        state.device = Some(device);
        if !matches!(what, What::Query { .. }) {
            state.last_miss = None;
        }
        drop(state);
        Note { device, ..self.entered.note(self.name, what) }
    }

    /// For a call that returns at once. It is noted if it succeeds.
    fn then(&self, what: impl FnOnce() -> What) -> u32 {
        let status = self.pass_on();
        if status == 0 {
            process().journal.write_call(self.note(what()));
        }
        status
    }

    /// For one that may wait.
    fn holding(&self, what: What) -> u32 {
        self.entered.holding(self.note(what), || self.pass_on())
    }

    /// Notes the answer to a query, unless it says nothing new.
    fn answered(&self, target: Target, is_ready: bool) {
        /// After so many, a loop leaves the processor to the device.
        const QUICK_MISSES: u32 = 16;
        const LASTING: Duration = Duration::from_secs(1);
        let mut state = lock(&self.entered.thread.state);
        if !is_ready {
            let is_again = state.last_miss.replace(Instant::now()).is_some();
            state.misses = if is_again { state.misses.saturating_add(1) } else { 0 };
            if !is_again {
                state.polling = Loop::MayGiveUp;
                state.answers.retain(|_, answer| matches!(answer, Answer::Ready(_)));
            }
        } else if matches!(state.answers.get(&target), Some(Answer::NotReady { .. })) {
            state.last_miss = None;
        }
        let is_lasting = !is_ready && state.since.is_some_and(|since| since.elapsed() > LASTING);
        let calls = process().journal.calls.load(SeqCst);
        let answer = if is_ready { Answer::Ready(calls) } else { Answer::NotReady { is_lasting } };
        let (is_new, misses) = (state.answers.insert(target, answer) != Some(answer), state.misses);
        drop(state);
        if is_new {
            process().journal.write_call(self.note(What::Query { target, is_ready, is_lasting }));
        }
        if !is_ready && misses > QUICK_MISSES && SOFTWARE.is_some() {
            std::thread::sleep(Duration::from_micros(u64::from(misses.min(500))));
        }
    }
}

/// By the runtime if the program has one, and otherwise by the driver.
fn current_device() -> u32 {
    static GET: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
    let find = || ["cudaGetDevice", "cuCtxGetDevice"].into_iter().find_map(lookup::find_real);
    let code = cached(&GET, || find().unwrap_or(std::ptr::null()));
    // SAFETY: both functions have this type.
    let get = unsafe { std::mem::transmute::<Code, Option<extern "C" fn(&mut u32) -> u32>>(code) };
    let mut device = 0;
    get.map(|get| get(&mut device));
    device
}

/// Notes a call that none of our functions stands before, and returns where it goes.
pub fn unseen(name: &str) -> Code {
    let call = enter();
    if name.starts_with("cuGetProcAddress") && SOFTWARE.is_some() {
        let what = "`cuGetProcAddress`. A static CUDA runtime calls it if the program is stripped: \
            leave the symbols in, or link with `-cudart shared`";
        software::stop(Cause::Unsupported, what);
    }
    if let Some(call) = &call {
        process().journal.write_call(call.note(name, What::Unseen {}));
    }
    lookup::passed_to(name)
}
