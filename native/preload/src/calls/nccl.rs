//! NCCL's calls.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hasher};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Mutex, Once};

use collcheck_notes::{Cause, Leaving, Note, Origin, Seat, Target, Transfer, What};

use super::cuda::allocate;
use super::{Call, Pointer, current_device, favours, first_use, noted, passed_on, side_streams};
use crate::lookup::next;
use crate::process::{SOFTWARE, process};
use crate::{background, lock, overlap, signs, software};

pub(super) const IN_PROGRESS: u32 = 7;

type Out = Pointer<u64>;

#[derive(Clone, Copy)]
#[repr(C)]
struct UniqueId([u8; 128]);

/// The start of `ncclConfig_t`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Config {
    size: usize,
    magic: u32,
    version: u32,
    blocking: i32,
}

const NO_CONFIG: Pointer<Config> = Pointer(std::ptr::null_mut());

/// `ncclWaitSignalDesc_t`
#[derive(Clone, Copy)]
#[repr(C)]
struct Signals {
    count: i32,
    peer: i32,
    index: i32,
    context: i32,
}

/// A handle that NCCL has yet to write, as it does at the end of a group or in the background.
struct Promise {
    place: usize,
    note: Box<dyn Fn(u64) -> What + Send>,
}

static PROMISES: Mutex<Vec<Promise>> = Mutex::new(Vec::new());
/// The handles of the communicators that do not block.
static NONBLOCKING: Mutex<BTreeSet<u64>> = Mutex::new(BTreeSet::new());
/// By handle.
static DEVICES: Mutex<BTreeMap<u64, u32>> = Mutex::new(BTreeMap::new());

thread_local! {
    /// How many are open.
    static GROUPS: Cell<u32> = const { Cell::new(0) };
    /// The devices that the open group communicates on.
    static GROUP_DEVICES: RefCell<BTreeSet<u32>> = const { RefCell::new(BTreeSet::new()) };
}

/// Notes the handles that have come. The program cannot know of one before a call of NCCL's has told it so.
pub(super) fn collect_handles() {
    lock(&PROMISES).retain(|Promise { place, note }| {
        let mut handle = 0u64;
        let piece =
            |start: usize| libc::iovec { iov_base: std::ptr::with_exposed_provenance_mut(start), iov_len: 8 };
        let to = piece((&raw mut handle).expose_provenance());
        // SAFETY: it writes only to `handle`, and fails if the program has given the place up.
        let size = unsafe { libc::process_vm_readv(libc::getpid(), &to, 1, &piece(*place), 1, 0) };
        if size != 8 && std::io::Error::last_os_error().raw_os_error() != Some(libc::EFAULT) {
            // SAFETY: some sandboxes forbid that call. NCCL requires that the place lasts until it is written.
            handle = unsafe { std::ptr::with_exposed_provenance::<u64>(*place).read_volatile() };
        }
        if handle != 0 {
            process().journal.write(&Note::new(note(handle)));
        }
        handle == 0
    });
}

fn device_of(comm: u64) -> Option<u32> {
    lock(&DEVICES).get(&comm).copied()
}

/// A call on this communicator, or on none if that is 0, which is to leave handles at these places.
fn promising(call: &Call, comm: u64, what: What, promises: Vec<Promise>) -> u32 {
    collect_handles();
    lock(&PROMISES).retain(|old| promises.iter().all(|new| new.place != old.place));
    promises
        .iter()
        .for_each(|promise| Pointer(std::ptr::with_exposed_provenance_mut::<u64>(promise.place)).set(0));
    call.entered.holding(call.note(what), || {
        background::wait_for(comm);
        let status = if GROUPS.get() == 0 {
            overlap::hold(call.entered.thread, &GROUP_DEVICES.take());
            side_streams::around(|| call.pass_on())
        } else {
            call.pass_on()
        };
        if matches!(status, 0 | IN_PROGRESS) {
            lock(&PROMISES).extend(promises.into_iter().filter(|promise| promise.place != 0));
        }
        collect_handles();
        if GROUPS.get() == 0 {
            favours::connect_new(status);
            first_use::wait(call, status);
        }
        status
    })
}

fn holding(call: &Call, comm: u64, what: What) -> u32 {
    promising(call, comm, what, Vec::new())
}

/// Before a call whose effect on a peer depends on how far that peer has come.
fn note_shared_memory(call: &Call) {
    lock(&call.entered.thread.state).has_waited |= signs::shares_memory() || !signs::counts_reads();
}

/// `flags` are those of a revoke.
fn leave(call: &Call, comm: u64, how: Leaving, flags: i32) -> u32 {
    collect_handles();
    if how == Leaving::Abort {
        background::cancel(comm);
        note_shared_memory(call);
    }
    let what = What::Leave { comm, how };
    match device_of(comm).filter(|_| SOFTWARE.is_some() && GROUPS.get() == 0) {
        Some(device) => {
            call.entered.holding(call.note(what), || favours::leave(call, (comm, device), how, flags))
        }
        None => holding(call, comm, what),
    }
}

fn hash(id: UniqueId) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(&id.0);
    hasher.finish()
}

/// `comms` has a place for each of the devices.
fn init(call: &Call, comms: Out, devices: &[u32], origin: Origin, config: Pointer<Config>) -> u32 {
    static SEATS: AtomicU32 = AtomicU32::new(0);
    static VERSION: Once = Once::new();
    VERSION.call_once(|| {
        let mut version = 0;
        next!(ncclGetVersion(*mut u32) -> u32)(&raw mut version);
        process().journal.write(&Note::new(What::Nccl { version }));
    });
    match origin {
        Origin::Id { size, rank, .. } => software::choose_host(rank, size),
        _ => software::choose_host(0, 1),
    }
    let seats = Vec::from_iter(devices.iter().map(|&device| Seat { id: SEATS.fetch_add(1, SeqCst), device }));
    // The variable overrides the program (`envConfigOverride`).
    let forced = std::env::var("NCCL_COMM_BLOCKING").ok().and_then(|value| value.parse().ok());
    let blocking = forced.or(config.get().map(|config| config.blocking)).filter(|mode| matches!(mode, 0 | 1));
    let is_nonblocking = match (blocking, &origin) {
        (None, Origin::Split { parent, .. }) => config.0.is_null() && lock(&NONBLOCKING).contains(parent),
        (mode, _) => mode == Some(0),
    };
    let parent = match origin {
        Origin::Split { parent, .. } | Origin::Shrink { parent, .. } | Origin::Grow { parent, .. } => parent,
        Origin::Id { .. } | Origin::All {} => 0,
    };
    let blocking = blocking.map(|mode| mode == 1);
    let identity = first_use::Identity::new(call, &origin, seats.first().map_or(0, |seat| seat.id), blocking);
    let promise = |(index, &Seat { id, device }): (usize, &Seat)| {
        let device = device_of(parent).unwrap_or(device);
        let handle = favours::expect(parent, device, identity.clone());
        let note = move |comm| {
            if is_nonblocking {
                lock(&NONBLOCKING).insert(comm);
            } else {
                lock(&NONBLOCKING).remove(&comm);
            }
            lock(&DEVICES).insert(comm, device);
            handle.store(comm, SeqCst);
            What::Handle { seat: id, comm }
        };
        Promise { place: comms.0.wrapping_add(index).expose_provenance(), note: Box::new(note) }
    };
    let has_handles = !comms.0.is_null() && !matches!(origin, Origin::Split { colour: ..0, .. });
    let promises = seats.iter().enumerate().filter(|_| has_handles).map(promise).collect();
    promising(call, parent, What::Init { seats, origin, blocking }, promises)
}

fn init_one(call: &Call, comm: Out, origin: Origin, config: Pointer<Config>) -> u32 {
    init(call, comm, &[current_device()], origin, config)
}

fn transfer(call: &Call, verb: &str, transfer: Transfer) -> u32 {
    static CALLS: Mutex<Vec<(u64, u64)>> = Mutex::new(Vec::new());
    if let Some(job) = &*SOFTWARE {
        let mut calls = lock(&CALLS);
        let known = calls.iter().position(|&(comm, _)| comm == transfer.comm).unwrap_or_else(|| {
            calls.push((transfer.comm, 0));
            calls.len() - 1
        });
        calls[known].1 += 1;
        if calls[known].1 > job.most_calls {
            drop(calls);
            let detail =
                format!("it has made {} calls on one communicator, as `--max-calls` allows", job.most_calls);
            software::stop(Cause::Limit, &detail);
        }
    }
    // Outside a group NCCL answers with the state of the moment, which by luck may be that the launch is over
    // (`ncclEnqueueCheck`). The device is never so lucky, since a missing poll would then go unnoticed.
    let is_alone = SOFTWARE.is_some() && GROUPS.get() == 0 && transfer.count > 0;
    collect_handles();
    let is_in_background = is_alone && lock(&NONBLOCKING).contains(&transfer.comm);
    let transfer = Transfer { verb: verb.to_owned(), ..transfer };
    call.entered.holding(call.note(What::Transfer(transfer.clone())), || {
        background::wait_for(transfer.comm);
        first_use::note(&transfer);
        GROUP_DEVICES.with_borrow_mut(|devices| devices.extend(device_of(transfer.comm)));
        if GROUPS.get() > 0 {
            side_streams::choose(device_of(transfer.comm).unwrap_or(0), transfer.stream, transfer.comm);
            return call.pass_on();
        }
        overlap::hold(call.entered.thread, &GROUP_DEVICES.take());
        let status = call.pass_on();
        first_use::wait(call, status);
        if status == 0 && is_in_background { IN_PROGRESS } else { status }
    })
}

/// A schedule has one kind of signal between two ranks.
fn one_sided(call: &Call, verb: &str, (index, context): (i32, i32), rest: Transfer) -> u32 {
    if verb == "put" {
        note_shared_memory(call);
    }
    if (index, context) == (0, 0) {
        transfer(call, verb, rest)
    } else {
        holding(call, rest.comm, What::Unseen {})
    }
}

fn wait_signals(call: &Call, all: &[Signals], comm: u64, stream: u64) -> u32 {
    let one = |signals: &Signals| Transfer {
        verb: "wait_signal".to_owned(),
        comm,
        stream,
        count: signals.count as u64,
        target: signals.peer,
        ..Transfer::default()
    };
    if all.iter().any(|signals| (signals.index, signals.context) != (0, 0)) {
        return holding(call, comm, What::Unseen {});
    }
    let whats = [What::GroupStart {}].into_iter().chain(all.iter().map(one).map(What::Transfer));
    whats.for_each(|what| process().journal.write_call(call.note(what)));
    GROUP_DEVICES.with_borrow_mut(|devices| devices.extend(device_of(comm)));
    holding(call, comm, What::GroupEnd {})
}

macro_rules! with {
    ($($field:ident),*) => { Transfer { $($field,)* ..Transfer::default() } };
}

noted! {
    fn ncclCommInitRank(comm: Out, size: i32, id: UniqueId, rank: i32)
        => |call| init_one(call, comm, Origin::Id { id: hash(id), size, rank }, NO_CONFIG);
    fn ncclCommInitRankConfig(comm: Out, size: i32, id: UniqueId, rank: i32, config: Pointer<Config>)
        => |call| init_one(call, comm, Origin::Id { id: hash(id), size, rank }, config);
    fn ncclCommInitRankScalable(comm: Out, size: i32, rank: i32, count: i32, ids: Pointer<UniqueId>, config: Pointer<Config>)
        => |call| init_one(call, comm, Origin::Id { id: ids.get().map_or(0, hash), size, rank }, config);
    fn ncclCommInitAll(comms: Out, count: i32, devices: Pointer<u32>) => |call| {
        let devices = if devices.0.is_null() { (0..count.clamp(0, 4096) as u32).collect() } else { devices.list(count) };
        init(call, comms, &devices, Origin::All {}, NO_CONFIG)
    };
    fn ncclCommSplit(parent: u64, colour: i32, key: i32, comm: Out, config: Pointer<Config>)
        => |call| init_one(call, comm, Origin::Split { parent, colour, key }, config);
    fn ncclCommShrink(parent: u64, without: Pointer<i32>, count: i32, comm: Out, config: Pointer<Config>, flags: i32)
        => |call| init_one(call, comm, Origin::Shrink { parent, without: without.list(count), is_aborting: flags & 1 != 0 }, config);
    fn ncclCommGetUniqueId(comm: u64, id: Pointer<UniqueId>) => |call| call.then(|| What::GrowId { comm, id: id.get().map_or(0, hash) });
    fn ncclCommGrow(parent: u64, size: i32, id: Pointer<UniqueId>, rank: i32, comm: Out, config: Pointer<Config>) => |call| {
        let origin = if parent == 0 { Origin::Id { id: id.get().map_or(0, hash), size, rank } } else { Origin::Grow { parent, size } };
        init_one(call, comm, origin, config)
    };
    fn ncclCommFinalize(comm: u64) => |call| leave(call, comm, Leaving::Finalize, 0);
    fn ncclCommDestroy(comm: u64) => |call| leave(call, comm, Leaving::Destroy, 0);
    fn ncclCommAbort(comm: u64) => |call| leave(call, comm, Leaving::Abort, 0);
    fn ncclCommRevoke(comm: u64, flags: i32) => |call| leave(call, comm, Leaving::Revoke, flags);
    fn ncclCommGetAsyncError(comm: u64, state: Pointer<u32>) => |call| {
        collect_handles();
        let (status, found) = favours::poll(call, comm, || (call.pass_on(), state.get().unwrap_or(0)));
        collect_handles();
        if status == 0 {
            state.set(found);
        }
        if status == 0 && matches!(found, 0 | IN_PROGRESS) {
            call.answered(Target::Comm(comm), found == 0);
        }
        status
    };
    fn ncclGroupStart() => |call| {
        GROUPS.set(GROUPS.get() + 1);
        call.then(|| What::GroupStart {})
    };
    fn ncclGroupEnd() => |call| {
        GROUPS.set(GROUPS.get().saturating_sub(1));
        holding(call, 0, What::GroupEnd {})
    };

    /// The forms with a `Config` have one more argument, and the others are passed a word that they never read.
    fn ncclAllReduce | ncclAllReduceConfig(input: u64, output: u64, count: u64, dtype: u32, op: u32, comm: u64, stream: u64, config: u64)
        => |call| transfer(call, "all_reduce", with!(input, output, count, dtype, op, comm, stream));
    fn ncclReduceScatter | ncclReduceScatterConfig(input: u64, output: u64, count: u64, dtype: u32, op: u32, comm: u64, stream: u64, config: u64)
        => |call| transfer(call, "reduce_scatter", with!(input, output, count, dtype, op, comm, stream));
    fn ncclAllGather | ncclAllGatherConfig(input: u64, output: u64, count: u64, dtype: u32, comm: u64, stream: u64, config: u64)
        => |call| transfer(call, "all_gather", with!(input, output, count, dtype, comm, stream));
    fn ncclAlltoAll | ncclAlltoAllConfig(input: u64, output: u64, count: u64, dtype: u32, comm: u64, stream: u64, config: u64)
        => |call| transfer(call, "all_to_all", with!(input, output, count, dtype, comm, stream));
    fn ncclReduce | ncclReduceConfig(input: u64, output: u64, count: u64, dtype: u32, op: u32, target: i32, comm: u64, stream: u64, config: u64)
        => |call| transfer(call, "reduce", with!(input, output, count, dtype, op, target, comm, stream));
    fn ncclBroadcast | ncclBroadcastConfig(input: u64, output: u64, count: u64, dtype: u32, target: i32, comm: u64, stream: u64, config: u64)
        => |call| transfer(call, "broadcast", with!(input, output, count, dtype, target, comm, stream));
    fn ncclBcast(input: u64, count: u64, dtype: u32, target: i32, comm: u64, stream: u64)
        => |call| transfer(call, "broadcast", Transfer { output: input, ..with!(input, count, dtype, target, comm, stream) });
    fn ncclGather | ncclGatherConfig(input: u64, output: u64, count: u64, dtype: u32, target: i32, comm: u64, stream: u64, config: u64)
        => |call| transfer(call, "gather", with!(input, output, count, dtype, target, comm, stream));
    fn ncclScatter | ncclScatterConfig(input: u64, output: u64, count: u64, dtype: u32, target: i32, comm: u64, stream: u64, config: u64)
        => |call| transfer(call, "scatter", with!(input, output, count, dtype, target, comm, stream));
    fn ncclSend(input: u64, count: u64, dtype: u32, target: i32, comm: u64, stream: u64)
        => |call| transfer(call, "send", with!(input, count, dtype, target, comm, stream));
    fn ncclRecv(output: u64, count: u64, dtype: u32, target: i32, comm: u64, stream: u64)
        => |call| transfer(call, "recv", with!(output, count, dtype, target, comm, stream));

    fn ncclMemAlloc(start: Out, size: u64) => |call| allocate(call, start, size, false, None);
    fn ncclMemFree(start: u64) => |call| call.holding(What::Free { start, stream: None });
    fn ncclCommWindowRegister(comm: u64, start: u64, size_bytes: u64, window: Out, flags: i32) => |call| {
        let note = Box::new(move |window| What::Window { comm, start, window });
        promising(call, comm, What::Register { comm, start, size_bytes }, vec![Promise { place: window.0.expose_provenance(), note }])
    };
    fn ncclCommWindowDeregister(comm: u64, window: u64) => |call| holding(call, comm, What::Deregister { comm, window });
    fn ncclPutSignal(input: u64, count: u64, dtype: u32, target: i32, window: u64, output: u64, index: i32, context: i32, flags: u32, comm: u64, stream: u64)
        => |call| one_sided(call, "put", (index, context), with!(input, count, dtype, target, window, output, comm, stream));
    fn ncclSignal(target: i32, index: i32, context: i32, flags: u32, comm: u64, stream: u64)
        => |call| one_sided(call, "signal", (index, context), with!(target, comm, stream));
    fn ncclWaitSignal(count: i32, all: Pointer<Signals>, comm: u64, stream: u64) => |call| wait_signals(call, &all.list(count), comm, stream);
}

passed_on! {
    ncclCommCount ncclCommCuDevice ncclCommDeregister ncclCommMemStats ncclCommQueryProperties ncclCommRegister
    ncclCommUserRank ncclGetErrorString ncclGetLastError ncclGetUniqueId ncclGetVersion ncclRedOpCreatePreMulSum
    ncclRedOpDestroy ncclWinGetUserPtr
}
