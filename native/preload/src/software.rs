//! The software device in this process, and what is said to the command that watches it.

use std::ffi::{c_char, c_int};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{LazyLock, Once, OnceLock};
use std::time::Duration;
use std::{env, thread};

use collcheck_device::{Fault, Image, Policy, Settings};
use collcheck_notes::control::{Answer, Job, Meeting, Probe, Request, SOCKET};
use collcheck_notes::{Cause, Note, What};

use crate::lookup::next;
use crate::polls::Loop;
use crate::process::{FOLDER, SOFTWARE, process};
use crate::threads::{self, Doing, Inside};
use crate::{background, lock, objects, signs};

static ATTACHED: OnceLock<()> = OnceLock::new();

/// A thread that has not asked again for so long has given up polling.
const LONGEST_POLL: Duration = Duration::from_millis(1500);

/// What launchers call a process's rank, the number of ranks, and the same two within its node.
const LAUNCHERS: [[&str; 4]; 4] = [
    [
        "OMPI_COMM_WORLD_RANK",
        "OMPI_COMM_WORLD_SIZE",
        "OMPI_COMM_WORLD_LOCAL_RANK",
        "OMPI_COMM_WORLD_LOCAL_SIZE",
    ],
    ["PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"],
    ["RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"],
    ["SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID", "SLURM_NTASKS_PER_NODE"],
];

/// Under a launcher with several nodes: this process's node, its place there, their number, and the variables.
static PLACE: LazyLock<Option<([u32; 3], [&str; 4])>> = LazyLock::new(|| {
    let nodes = SOFTWARE.as_ref().map(|job| job.nodes).filter(|&nodes| nodes > 1)?;
    let number = |name| env::var(name).ok()?.parse::<u32>().ok();
    LAUNCHERS.into_iter().find_map(|names| {
        let (rank, each) = (number(names[0])?, number(names[1])?.div_ceil(nodes).max(1));
        Some(([rank / each, rank % each, each], names))
    })
});

pub fn node() -> Option<u32> {
    Some(PLACE.as_ref()?.0[0])
}

fn set_variable(name: &str, value: impl ToString) {
    // SAFETY: the process has not begun, or the command has set the variable already. glibc then replaces one
    // pointer and frees nothing, which no reader can trip over.
    unsafe { env::set_var(name, value.to_string()) };
}

/// Programs choose their device by their place on their node.
pub fn pose_as_node() {
    if let Some(([_, place, each], names)) = *PLACE {
        set_variable(names[2], place);
        set_variable(names[3], each);
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gethostname(name: *mut c_char, size: usize) -> c_int {
    let status = next!(gethostname(*mut c_char, usize) -> c_int)(name, size);
    let text = (Inside::now() == Inside::Program).then(node).flatten().map(|node| format!("node-{node}\0"));
    if let Some(text) = text.filter(|text| status == 0 && text.len() <= size) {
        // SAFETY: the caller's contract.
        unsafe { name.copy_from(text.as_ptr().cast(), text.len()) };
    }
    status
}

/// The devices of its node that this process may use, if it is told so.
fn visible(job: &Job) -> Option<Vec<u32>> {
    let list = env::var("CUDA_VISIBLE_DEVICES").ok()?;
    Some(
        list.split(',')
            .map_while(|device| device.trim().parse().ok().filter(|&it| it < job.devices))
            .collect(),
    )
}

/// NCCL reads which host it is on when it makes its first communicator. A process that sees only some devices
/// numbers them from 0, so it poses as a host of its own.
pub fn choose_host(rank: i32, size: i32) {
    static CHOSEN: Once = Once::new();
    let Some(job) = &*SOFTWARE else { return };
    CHOSEN.call_once(|| {
        let node = node().unwrap_or(rank.max(0) as u32 / (size.max(1) as u32).div_ceil(job.nodes));
        set_variable("NCCL_HOSTID", format!("collcheck-{node}-{:?}", visible(job).unwrap_or_default()));
    });
}

pub fn is_attached() -> bool {
    ATTACHED.get().is_some()
}

/// It does nothing on a real driver.
pub fn attach() {
    let Some(job) = &*SOFTWARE else { return };
    let _inside = Inside::Cuda.enter();
    start_watcher();
    ATTACHED.get_or_init(|| attach_now(job).unwrap_or_else(|cause| stop(Cause::Unsupported, &cause)));
}

fn attach_now(job: &Job) -> Result<(), String> {
    // Every allocation is a file.
    let mut files = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both are given a valid `rlimit`.
    unsafe {
        libc::getrlimit(libc::RLIMIT_NOFILE, &mut files);
        files.rlim_cur = files.rlim_max;
        libc::setrlimit(libc::RLIMIT_NOFILE, &files);
    }
    let loaded = objects::loaded().into_iter().find(|object| object.is_one_of(&["libnccl.so"]));
    let library = loaded.map_or(FOLDER.join("libnccl.so.2"), |object| object.path);
    let file = library.canonicalize().map_err(|_| {
        "a program without libnccl.so.2; add `--nccl-version 2.32.7` to download it, or name yours with `--nccl-library`"
    })?;
    let lost = |cause: io::Error| format!("a process that cannot reach collcheck: {cause}");
    let image: Result<PathBuf, String> = ask(&Request::Image(file)).map_err(lost)?;
    let image = Image::open(&image.map_err(|cause| format!("this NCCL: {cause}"))?).map_err(lost)?;
    let on_fault = Box::new(|fault: Fault| match fault {
        Fault::Lacks(_) => stop(Cause::Unsupported, &format!("this program: {fault}")),
        Fault::Kernel { .. } => stop(Cause::Failed, &fault.to_string()),
    });
    let devices = visible(job).map_or(job.devices, |list| list.len() as u32);
    let settings = Settings { devices, has_peer_access: true, policy: Policy::default(), on_fault };
    collcheck_device::attach(&library, &image, settings)
}

/// Ends the recording. On a real driver there is nobody to end the process, so it aborts.
pub fn stop(cause: Cause, detail: &str) -> ! {
    let _inside = Inside::Cuda.enter();
    let note = Note::new(What::Stop { cause, detail: detail.to_owned() });
    match threads::own_if_known() {
        Some(thread) => process().journal.write_call(Note { thread: thread.id, ..note }),
        None => process().journal.write(&note),
    }
    if SOFTWARE.is_none() {
        eprintln!("collcheck: cannot pass on {detail}");
        std::process::abort();
    }
    process().has_stopped.store(true, SeqCst);
    start_watcher();
    loop {
        thread::park();
    }
}

/// Whether the job is within its limit on memory.
pub fn has_room() -> bool {
    SOFTWARE.is_none() || ask(&Request::Room).unwrap_or(true)
}

/// Waits until the others have come. False if the job has hung instead.
pub fn meet(meeting: Meeting) -> bool {
    ask(&Request::Meet(meeting)).unwrap_or(true)
}

fn send(mut socket: &UnixStream, message: &impl serde::Serialize) -> io::Result<()> {
    socket.write_all((serde_json::to_string(message)? + "\n").as_bytes())
}

fn connect(request: &Request) -> io::Result<UnixStream> {
    // A socket's path has at most 107 bytes, and the folder's may have more.
    let folder = File::open(&*FOLDER)?;
    let socket = UnixStream::connect(format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd()))?;
    send(&socket, request).map(|()| socket)
}

fn ask<T: serde::de::DeserializeOwned>(request: &Request) -> io::Result<T> {
    Ok(serde_json::from_str(&io::read_to_string(connect(request)?)?)?)
}

fn start_watcher() {
    process().watcher.call_once(|| {
        let socket = connect(&Request::Watch(process().id));
        let watch = move || {
            _ = socket.and_then(|socket| {
                let mut probes = BufReader::new(&socket).lines();
                probes.try_for_each(|probe| send(&socket, &answer(serde_json::from_str(&probe?)?)))
            });
            // The command has gone.
            // SAFETY: it takes no pointer.
            unsafe { libc::kill(libc::getpid(), libc::SIGKILL) };
        };
        thread::Builder::new().name("collcheck".to_owned()).spawn(watch).expect("a thread can be started");
    });
}

fn answer(probe: Probe) -> Answer {
    let _watching = lock(&process().watching);
    match probe {
        Probe::Look => {}
        Probe::Begin => {
            process().has_timer.store(signs::has_timer(), SeqCst);
            collcheck_device::stir();
        }
        Probe::Stir => collcheck_device::stir(),
        Probe::Hurry => collcheck_device::hurry(),
        Probe::LetGo => background::let_go(),
    }
    let (mut ignored, mut outside) = (background::pollers(), Vec::new());
    let (mut is_held, mut spins, mut may_give_up) =
        (false, !ignored.is_empty(), process().has_timer.load(SeqCst));
    for thread in lock(&process().threads.all).iter() {
        let (task, mut state) = (thread.task.load(SeqCst), lock(&thread.state));
        if probe == Probe::Begin {
            state.polling = Loop::Traced(Vec::new());
        }
        let polls = state.last_miss.is_some_and(|time| time.elapsed() < LONGEST_POLL);
        match state.doing {
            Doing::OwnWork | Doing::Call if polls => {
                (is_held, spins) = (true, true);
                may_give_up |= !matches!(state.polling, Loop::Endless);
            }
            Doing::Call | Doing::Wait => {
                is_held = true;
                continue;
            }
            Doing::MpiWait => (is_held, spins) = (true, true),
            Doing::MpiCall => (is_held, spins, may_give_up) = (true, true, true),
            Doing::OwnWork => outside.push((task as u32, state.has_called)),
            Doing::Helping => {}
        }
        ignored.push(task);
    }
    let activity = collcheck_device::activity_without(&ignored);
    let moves = activity.moves + process().journal.calls.load(SeqCst);
    let has_stopped = process().has_stopped.load(SeqCst);
    let (can_let_go, is_connecting) = (background::can_let_go(), background::is_connecting());
    Answer {
        moves,
        is_still: activity.is_still,
        is_held,
        spins,
        may_give_up,
        can_let_go,
        is_connecting,
        outside,
        has_stopped,
    }
}
