//! The program's threads: what orders them, and what each is doing.

use std::cell::Cell;
use std::collections::{BTreeSet, HashMap};
use std::ffi::{c_int, c_void};
use std::sync::Mutex;
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
use std::time::{Instant, SystemTime};

use collcheck_notes::{Note, Target, What};
use libc::{pthread_attr_t, pthread_barrier_t, pthread_t};

use crate::lookup::next;
use crate::polls::{self, Loop};
use crate::process::process;
use crate::{lock, signs};

/// Whose code a thread is running. Only the program's own calls are noted. A thread that a library starts
/// stays that library's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Inside {
    Program,
    /// CUDA, NCCL, or this library.
    Cuda,
    Mpi,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Doing {
    #[default]
    OwnWork,
    /// A call of CUDA's or NCCL's.
    Call,
    /// A join or a barrier, in which it sleeps.
    Wait,
    /// A barrier of MPI's, in which it may spin.
    MpiWait,
    /// Another call of MPI's that can wait, or a barrier with much data. Whether it is stuck or moves data is not known.
    MpiCall,
    /// It is one of MPI's own threads.
    Helping,
}

/// One of the program's threads, or of MPI's. None is ever freed.
#[derive(Default)]
pub struct Thread {
    pub id: u32,
    /// The system's id for it.
    pub task: AtomicI32,
    pub state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    pub doing: Doing,
    /// When it last asked about something that was not ready, if it has made no progress since.
    pub last_miss: Option<Instant>,
    pub misses: u32,
    pub polling: Loop,
    /// The last answer that was noted for each.
    pub answers: HashMap<Target, Answer>,
    pub has_waited: bool,
    pub has_called: bool,
    pub has_ended: bool,
    /// When it last entered or left a call, other than in a loop that polls.
    pub since: Option<Instant>,
    /// Of its last note.
    pub device: Option<u32>,
    /// The devices of the launch that it is held in (`overlap.rs`).
    pub held_on: BTreeSet<u32>,
    /// [`signs::reads`] when it last left a call.
    reads: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Answer {
    /// With the journal's count of calls then. Another thread's calls may change what a success means.
    Ready(u64),
    NotReady {
        is_lasting: bool,
    },
}

impl State {
    fn note_change(&mut self) {
        if self.last_miss.is_none() {
            self.since = Some(Instant::now());
        }
    }
}

#[derive(Default)]
pub struct Threads {
    pub all: Mutex<Vec<&'static Thread>>,
    /// Those that have not been joined.
    ids: Mutex<HashMap<pthread_t, u32>>,
}

thread_local! {
    static INSIDE: Cell<Inside> = const { Cell::new(Inside::Program) };
    static OWN: Cell<Option<&'static Thread>> = const { Cell::new(None) };
}

pub struct Entered(Inside);

impl Inside {
    pub fn now() -> Self {
        INSIDE.get()
    }

    pub fn enter(self) -> Entered {
        Entered(INSIDE.replace(self))
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        INSIDE.set(self.0);
    }
}

fn add() -> &'static Thread {
    let mut all = lock(&process().threads.all);
    let thread = Box::leak(Box::new(Thread { id: all.len() as u32, ..Thread::default() }));
    all.push(thread);
    thread
}

fn adopt(thread: &'static Thread) -> &'static Thread {
    // SAFETY: it takes no argument.
    thread.task.store(unsafe { libc::syscall(libc::SYS_gettid) } as i32, SeqCst);
    lock(&thread.state).note_change();
    OWN.set(Some(thread));
    thread
}

pub fn own() -> &'static Thread {
    OWN.get().unwrap_or_else(|| adopt(add()))
}

/// `None` on a thread of NCCL's or the device's.
pub fn own_if_known() -> Option<&'static Thread> {
    OWN.get()
}

/// In the child of a fork.
pub fn start_over() {
    OWN.set(None);
    own();
}

/// While one exists, the thread is in a call that is ours.
pub struct InCall {
    pub thread: &'static Thread,
    _inside: Entered,
}

impl InCall {
    pub fn start(inside: Inside, doing: Doing) -> Self {
        polls::stop_stepping();
        let (_inside, thread, reads) = (inside.enter(), own(), signs::reads());
        let mut state = lock(&thread.state);
        state.polling.end_lap();
        state.has_waited |= state.reads.zip(reads).is_some_and(|(before, now)| now > before + 1);
        state.note_change();
        state.doing = doing;
        state.has_called |= doing == Doing::Call;
        Self { thread, _inside }
    }

    pub fn note(&self, call: &str, what: What) -> Note {
        let has_waited = std::mem::take(&mut lock(&self.thread.state).has_waited);
        Note { thread: self.thread.id, call: call.to_owned(), has_waited, ..Note::new(what) }
    }

    /// Notes a call before it is made, so that one which never returns is known too.
    pub fn holding(&self, note: Note, call: impl FnOnce() -> u32) -> u32 {
        let journal = &process().journal;
        journal.write_call(Note { is_open: true, ..note });
        let status = call();
        journal.write(&Note { thread: self.thread.id, ..Note::new(What::Returned { status }) });
        status
    }
}

impl Drop for InCall {
    fn drop(&mut self) {
        let mut state = lock(&self.thread.state);
        (state.doing, state.reads) = (Doing::OwnWork, signs::reads());
        state.note_change();
        if state.last_miss.is_some() {
            state.polling.begin_lap();
        }
        drop(state);
        polls::start_stepping();
    }
}

/// `pthread_exit` unwinds through it.
type Routine = unsafe extern "C-unwind" fn(*mut c_void) -> *mut c_void;

#[derive(Clone, Copy)]
struct Start {
    routine: Routine,
    argument: *mut c_void,
    inside: Inside,
    thread: Option<&'static Thread>,
}

unsafe extern "C-unwind" fn run(start: *mut c_void) -> *mut c_void {
    // SAFETY: `pthread_create` below has boxed it for this thread alone.
    let Start { routine, argument, inside, thread } = *unsafe { Box::from_raw(start.cast::<Start>()) };
    INSIDE.set(inside);
    thread.map(adopt);
    // SAFETY: the caller's contract.
    let result = unsafe { routine(argument) };
    thread.inspect(|thread| lock(&thread.state).has_ended = true);
    if let Some(thread) = own_if_known().filter(|_| inside == Inside::Program) {
        let _inside = Inside::Cuda.enter();
        process().journal.write(&Note { thread: thread.id, ..Note::new(What::Ended {}) });
    }
    result
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_create(
    handle: *mut pthread_t,
    attributes: *const pthread_attr_t,
    routine: Routine,
    argument: *mut c_void,
) -> c_int {
    let real = next!(pthread_create(*mut pthread_t, *const pthread_attr_t, Routine, *mut c_void) -> c_int);
    let inside = Inside::now();
    let call = (inside == Inside::Program).then(|| InCall::start(Inside::Cuda, Doing::OwnWork));
    let thread = (inside != Inside::Cuda).then(add);
    match (&call, thread) {
        (Some(call), Some(thread)) => {
            process().journal.write(&call.note("", What::Spawn { thread: thread.id }))
        }
        (None, Some(helper)) => lock(&helper.state).doing = Doing::Helping,
        _ => {}
    }
    // It is held until the handle is listed, so that nobody joins the thread before.
    let ids = call.as_ref().map(|_| lock(&process().threads.ids));
    let start = Box::into_raw(Box::new(Start { routine, argument, inside, thread }));
    let mut made = 0;
    let status = real(if handle.is_null() { &raw mut made } else { handle }, attributes, run, start.cast());
    match (status, ids, thread) {
        (0, Some(mut ids), Some(thread)) if !handle.is_null() => {
            // SAFETY: the caller's contract.
            ids.insert(unsafe { *handle }, thread.id);
        }
        (0, ..) => {}
        // SAFETY: no thread has got it.
        _ => drop(unsafe { Box::from_raw(start) }),
    }
    status
}

#[unsafe(no_mangle)]
extern "C-unwind" fn pthread_join(handle: pthread_t, result: *mut *mut c_void) -> c_int {
    let real = next!(pthread_join(pthread_t, *mut *mut c_void) -> c_int);
    let joined = (Inside::now() == Inside::Program).then(|| lock(&process().threads.ids).remove(&handle));
    let Some(thread) = joined.flatten() else { return real(handle, result) };
    let call = InCall::start(Inside::Cuda, Doing::Wait);
    call.holding(call.note("pthread_join", What::Join { thread }), || real(handle, result) as u32) as c_int
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_barrier_wait(barrier: *mut pthread_barrier_t) -> c_int {
    let real = next!(pthread_barrier_wait(*mut pthread_barrier_t) -> c_int);
    if Inside::now() != Inside::Program {
        return real(barrier);
    }
    let call = InCall::start(Inside::Cuda, Doing::Wait);
    // SAFETY: the caller's contract. It is glibc's `struct pthread_barrier`, whose third field never changes.
    let count = unsafe { barrier.cast::<u32>().add(2).read() };
    let time_ns = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
    let what = What::Barrier { key: barrier_key(barrier.addr() as u64), count, time_ns };
    call.holding(call.note("pthread_barrier_wait", what), || real(barrier) as u32) as c_int
}

/// Its place in a file if it lies in shared memory, and otherwise its place in this process.
fn barrier_key(address: u64) -> String {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let in_file = |line: &str| {
        let hex = |text| u64::from_str_radix(text, 16).ok();
        // The fields are those of proc_pid_maps(5).
        let [range, access, offset, device, inode, ..] = Vec::from_iter(line.split_whitespace())[..] else {
            return None;
        };
        let (start, end) = range.split_once('-')?;
        let is_here = (hex(start)?..hex(end)?).contains(&address) && access.ends_with('s');
        let offset = hex(offset)? + address.checked_sub(hex(start)?)?;
        is_here.then(|| format!("{device}:{inode}+{offset:x}"))
    };
    maps.lines().find_map(in_file).unwrap_or_else(|| format!("{}+{address:x}", process().id))
}
