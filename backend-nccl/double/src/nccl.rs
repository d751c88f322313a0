//! The double's stand-ins for NCCL's functions.

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, CString, c_char, c_int};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use crate::arithmetic::{OPERATORS, TYPES};
use crate::comm::{Comm, Team, perform};
use crate::cuda::HAS_CONTEXT;
use crate::device::{Address, Table};
use crate::kernel::{self, Kind, Operation};
use crate::log;
use crate::post::{self, HERE};

pub(crate) const CUDA_ERROR: c_int = 1;
pub(crate) const SYSTEM_ERROR: c_int = 2;
const INVALID_ARGUMENT: c_int = 4;
pub(crate) const INVALID_USAGE: c_int = 5;
pub(crate) const REMOTE_ERROR: c_int = 6;
pub(crate) const IN_PROGRESS: c_int = 7;

static COMMS: Table<Arc<Comm>> = Table::new();
static LAST_WARNING: Mutex<&CStr> = Mutex::new(c"");

thread_local! {
    static DEPTH: Cell<u32> = const { Cell::new(0) };
    /// The open group's calls, by communicator in the order of first use.
    static GROUP: RefCell<Vec<(Arc<Comm>, Vec<Operation>)>> = const { RefCell::new(Vec::new()) };
    /// The open group's aborts, which have yet to wait.
    static ABORTED: RefCell<Vec<Arc<Comm>>> = const { RefCell::new(Vec::new()) };
}

#[repr(C)]
struct UniqueId([u64; 16]);

#[repr(C)]
struct Config {
    size: usize,
    magic: u32,
    _version: u32,
    blocking: c_int,
    _before_name: [c_int; 7],
    name: *const c_char,
}

impl Config {
    fn describe(&self) -> String {
        assert_eq!((self.size, self.magic), (80, 0xcafe_beef));
        // SAFETY: a worker always gives a name.
        format!("name={:?} blocking={}", unsafe { CStr::from_ptr(self.name) }, self.blocking)
    }
}

pub(crate) fn warn(error: c_int, text: &str) -> c_int {
    *LAST_WARNING.lock().unwrap() = Box::leak(CString::new(format!("TEST DOUBLE: {text}")).unwrap().into());
    error
}

fn find(handle: usize) -> Result<Arc<Comm>, c_int> {
    COMMS.with(handle, |comm| comm.clone()).ok_or_else(|| warn(INVALID_ARGUMENT, "comm argument is NULL"))
}

fn ready(handle: usize) -> Result<Arc<Comm>, c_int> {
    let comm = find(handle)?;
    match comm.state.load(Ordering::SeqCst) {
        0 => Ok(comm),
        IN_PROGRESS => Err(warn(INVALID_ARGUMENT, "the previous operation is still in progress")),
        error => Err(error),
    }
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetVersion(version: &mut c_int) -> c_int {
    *version = crate::version();
    0
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetErrorString(error: c_int) -> *const c_char {
    match error {
        INVALID_ARGUMENT => c"invalid argument".as_ptr(),
        INVALID_USAGE => c"invalid usage".as_ptr(),
        _ => c"unhandled error".as_ptr(),
    }
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetLastError(_comm: usize) -> *const c_char {
    LAST_WARNING.lock().unwrap().as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetUniqueId(id: &mut UniqueId) -> c_int {
    static MADE: AtomicU64 = AtomicU64::new(0);
    log("ncclGetUniqueId".to_owned());
    let number = post::digest((*HERE, MADE.fetch_add(1, Ordering::SeqCst)));
    // At both ends, so that an id that is cut short does not work.
    (id.0[0], id.0[15]) = (number, (*HERE).into());
    0
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommInitRankConfig(
    handle: &mut usize,
    size: c_int,
    id: UniqueId,
    rank: c_int,
    config: &Config,
) -> c_int {
    if std::env::var_os("NCCL_DEBUG").is_some() {
        // Where NCCL logs too.
        println!("TEST DOUBLE of NCCL: init of rank {rank} of {size}");
    }
    if !(0..size).contains(&rank) {
        return warn(INVALID_ARGUMENT, "invalid rank");
    }
    let comm = Comm::new(config.blocking != 0);
    *handle = COMMS.add(comm.clone());
    log(format!("ncclCommInitRankConfig c{handle} rank={rank}/{size} {}", config.describe()));
    perform(vec![comm.clone()], move || {
        let team = Team::meet(id.0[0], id.0[15] as u32, rank as usize, size as usize, comm.stop.clone());
        team.map(|team| _ = comm.team.set(team)).err().unwrap_or(0)
    })
}

/// As in NCCL, the parent decides whether this blocks, and the result does not tell.
#[unsafe(no_mangle)]
extern "C" fn ncclCommSplit(
    parent: usize,
    colour: c_int,
    key: c_int,
    handle: &'static AtomicUsize,
    config: &Config,
) -> c_int {
    log(format!("ncclCommSplit c{parent} colour={colour} key={key} {}", config.describe()));
    let parent = match ready(parent) {
        Ok(parent) => parent,
        Err(error) => return error,
    };
    let child = Comm::new(config.blocking != 0);
    perform(vec![parent.clone()], move || {
        if let Some(team) = parent.team().split(parent.next("split", 0), colour, key, child.stop.clone()) {
            _ = child.team.set(team);
            handle.store(COMMS.add(child), Ordering::SeqCst);
        }
        0
    });
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ncclCommShrink(
    parent: usize,
    excluded: *const c_int,
    count: c_int,
    handle: &'static AtomicUsize,
    config: &Config,
    flags: c_int,
) -> c_int {
    // SAFETY: the caller has that many.
    let excluded = unsafe { std::slice::from_raw_parts(excluded, count as usize) }.to_vec();
    log(format!("ncclCommShrink c{parent} without={excluded:?} flags={flags} {}", config.describe()));
    let parent = match find(parent) {
        Ok(parent) if !excluded.is_empty() && !excluded.contains(&(parent.team().rank as c_int)) => parent,
        _ => return warn(INVALID_ARGUMENT, "no parent, no rank to exclude, or this one"),
    };
    if flags == 1 {
        parent.stop.set(true);
        parent.drain();
        parent.stop.set(false);
    }
    let (child, turn) =
        (Comm::new(config.blocking != 0), parent.next("shrink", post::digest(&excluded) as usize));
    perform(vec![parent.clone()], move || {
        if let Some(team) = parent.team().shrink(turn, &excluded, child.stop.clone()) {
            _ = child.team.set(team);
            handle.store(COMMS.add(child), Ordering::SeqCst);
        }
        0
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommFinalize(handle: usize) -> c_int {
    log(format!("ncclCommFinalize c{handle}"));
    let finalize = |comm: Arc<Comm>| {
        perform(vec![comm.clone()], move || {
            comm.drain();
            0
        })
    };
    ready(handle).map_or_else(|error| error, finalize)
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommGetAsyncError(comm: usize, state: &mut c_int) -> c_int {
    find(comm).map(|comm| *state = comm.state.load(Ordering::SeqCst)).err().unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommDestroy(handle: usize) -> c_int {
    log(format!("ncclCommDestroy c{handle}"));
    if handle == 0 {
        return 0;
    }
    ready(handle).map(|comm| (comm.drain(), COMMS.remove(handle)).1).err().unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommAbort(handle: usize) -> c_int {
    log(format!("ncclCommAbort c{handle}"));
    let Some(comm) = COMMS.remove(handle) else { return if handle == 0 { 0 } else { INVALID_ARGUMENT } };
    comm.stop.set(true);
    ABORTED.with_borrow_mut(|aborted| aborted.push(comm));
    flush()
}

#[unsafe(no_mangle)]
extern "C" fn ncclGroupStart() -> c_int {
    log("ncclGroupStart".to_owned());
    DEPTH.set(DEPTH.get() + 1);
    0
}

#[unsafe(no_mangle)]
extern "C" fn ncclGroupEnd() -> c_int {
    log("ncclGroupEnd".to_owned());
    let Some(depth) = DEPTH.get().checked_sub(1) else { return warn(INVALID_USAGE, "not in a group call") };
    DEPTH.set(depth);
    flush()
}

fn flush() -> c_int {
    if DEPTH.get() > 0 {
        return 0;
    }
    for comm in ABORTED.take() {
        let job = comm.last_job.lock().unwrap().clone();
        job.wait();
        comm.drain();
    }
    let group = GROUP.take();
    perform(group.iter().map(|(comm, _)| comm.clone()).collect(), move || {
        group.into_iter().for_each(|(comm, operations)| kernel::launch(comm, operations));
        0
    })
}

fn enqueue(handle: usize, operation: Operation) -> Result<c_int, c_int> {
    let Operation { kind, input, output, count, dtype, op, target, stream } = operation;
    let reduces = matches!(kind, Kind::AllReduce | Kind::Reduce | Kind::ReduceScatter);
    let has_target =
        !matches!(kind, Kind::AllReduce | Kind::ReduceScatter | Kind::AllGather | Kind::AlltoAll);
    log(format!(
        "nccl{kind:?} in={input} out={output} {count}x{}{}{} c{handle} s{stream}",
        TYPES[dtype].0,
        if reduces { format!(" {}", OPERATORS[op]) } else { String::new() },
        if has_target { format!(" rank={}", target as c_int) } else { String::new() },
    ));
    if !HAS_CONTEXT.get() {
        return Err(warn(CUDA_ERROR, "this thread has no context"));
    }
    let comm = ready(handle)?;
    let (size, is_message) = (comm.team().members.len(), matches!(kind, Kind::Send | Kind::Recv));
    if target >= size {
        return Err(warn(INVALID_ARGUMENT, "invalid root"));
    }
    if count == 0 && !is_message {
        return Ok(0);
    }
    if size == 1 && !is_message {
        operation.alone();
        return Ok(0);
    }
    GROUP.with_borrow_mut(|group| match group.iter_mut().find(|(other, _)| Arc::ptr_eq(other, &comm)) {
        Some((_, operations)) => operations.push(operation),
        None => group.push((comm, vec![operation])),
    });
    Ok(flush())
}

/// Each function with its own arguments, and then zeroes for those that it lacks.
macro_rules! operations {
    ($($name:ident $kind:ident($($field:ident: $type:ty),+);)+) => {$(
        #[unsafe(no_mangle)]
        #[allow(clippy::needless_update)]
        extern "C" fn $name($($field: $type),+, comm: usize, stream: usize) -> c_int {
            let (input, output) = (Address::NULL, Address::NULL);
            let blank = Operation { kind: Kind::$kind, input, output, count: 0, dtype: 0, op: 0, target: 0, stream };
            enqueue(comm, Operation { $($field: $field as _),+, ..blank }).unwrap_or_else(|error| error)
        }
    )+};
}

operations! {
    ncclAllReduce AllReduce(input: Address, output: Address, count: usize, dtype: c_int, op: c_int);
    ncclReduceScatter ReduceScatter(input: Address, output: Address, count: usize, dtype: c_int, op: c_int);
    ncclReduce Reduce(input: Address, output: Address, count: usize, dtype: c_int, op: c_int, target: c_int);
    ncclAllGather AllGather(input: Address, output: Address, count: usize, dtype: c_int);
    ncclBroadcast Broadcast(input: Address, output: Address, count: usize, dtype: c_int, target: c_int);
    ncclAlltoAll AlltoAll(input: Address, output: Address, count: usize, dtype: c_int);
    ncclGather Gather(input: Address, output: Address, count: usize, dtype: c_int, target: c_int);
    ncclScatter Scatter(input: Address, output: Address, count: usize, dtype: c_int, target: c_int);
    ncclSend Send(input: Address, count: usize, dtype: c_int, target: c_int);
    ncclRecv Recv(output: Address, count: usize, dtype: c_int, target: c_int);
}
