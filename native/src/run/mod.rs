//! Runs a command with the library preloaded.

mod meetings;
mod tree;
mod watch;

use std::env;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use collcheck_notes::control::{JOB, Job, LIBRARY, SOCKET};
use rustix::fs::{MemfdFlags, memfd_create};

use crate::{End, Notes, Settings};

static LIBRARY_BYTES: &[u8] = collcheck_embed::shared_library!(collcheck_preload);

/// Whatever the user has set: these make the machines that the device poses as.
const VARIABLES: [(&str, &str); 9] = [
    ("NCCL_NET", "Socket"),
    ("NCCL_SOCKET_IFNAME", "=lo"),
    ("NCCL_SOCKET_FAMILY", "AF_INET"),
    ("NCCL_IB_DISABLE", "1"),
    ("NCCL_OOB_NET_ENABLE", "0"),
    ("NCCL_RAS_ENABLE", "0"),
    ("NCCL_NVLS_ENABLE", "0"),
    ("NCCL_MNNVL_ENABLE", "0"),
    // Each process replaces it.
    ("NCCL_HOSTID", "collcheck"),
];
/// Unless the user has set them. A run that NCCL grants its favours gets furthest, and `check` withholds them.
const DEFAULTS: [(&str, &str); 4] = [
    ("NCCL_NET_PLUGIN", "none"),
    ("NCCL_P2P_LEVEL", "SYS"),
    ("NCCL_RUNTIME_CONNECT", "0"),
    // Open MPI would start no more ranks than the machine has cores.
    ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
];

/// The command with the library in this folder.
fn preloading(command: &[OsString], folder: &Path) -> io::Result<Command> {
    if LIBRARY_BYTES.is_empty() {
        return Err(io::Error::other("this build of collcheck lacks the library that it preloads"));
    }
    if folder.to_string_lossy().contains([' ', ':', ';', '$']) {
        return Err(io::Error::other(format!(
            "the loader cannot take {}, which has a space, `:`, `;` or `$`",
            folder.display()
        )));
    }
    let mut started = Command::new(&command[0]);
    started.args(&command[1..]).env("LD_PRELOAD", before("LD_PRELOAD", &folder.join(LIBRARY)));
    // AddressSanitizer insists on being the first library.
    started.env("ASAN_OPTIONS", before("ASAN_OPTIONS", Path::new("verify_asan_link_order=0")));
    Ok(started)
}

/// The variable's list, with this as its first item.
fn before(variable: &str, first: &Path) -> OsString {
    let rest = env::var_os(variable).filter(|rest| !rest.is_empty());
    Vec::from_iter([first.into()].into_iter().chain(rest)).join(":".as_ref())
}

/// Runs it until it ends or nothing can move, and leaves no process behind. While it is unsure whether a thread will go
/// on, it asks `is_decided` whether the notes so far show a fault in any case. The error is in words for the user.
pub fn on_software_device(
    command: &[OsString],
    settings: &Settings,
    is_decided: &mut dyn FnMut(&Notes, &End) -> bool,
) -> Result<(Notes, End), String> {
    let private = fs::Permissions::from_mode(0o700);
    let folder = tempfile::Builder::new().prefix("collcheck-").permissions(private).tempdir();
    let folder = folder.map_err(|cause| format!("cannot make a temporary folder: {cause}"))?;
    let (_library, listener) = prepare(folder.path(), settings)
        .map_err(|cause| format!("cannot write in a temporary folder: {cause}"))?;
    let start = || {
        let mut started = preloading(command, folder.path())?;
        started.env("LD_LIBRARY_PATH", before("LD_LIBRARY_PATH", folder.path())).envs(VARIABLES);
        started.envs(DEFAULTS.into_iter().filter(|(name, _)| env::var_os(name).is_none()));
        // Each channel costs memory and time.
        if ["NCCL_MAX_NCHANNELS", "NCCL_MIN_NCHANNELS", "NCCL_MIN_CTAS"]
            .iter()
            .all(|name| env::var_os(name).is_none())
        {
            started.env("NCCL_MAX_NCHANNELS", "2");
        }
        tree::adopt_orphans();
        // Standard output is the report's alone.
        started.env_remove("NCCL_TOPO_FILE").env_remove("CUDA_VISIBLE_DEVICES").stdout(io::stderr()).spawn()
    };
    let mut child = start().map_err(|cause| format!("cannot run {}: {cause}", command[0].display()))?;
    let mut watch = watch::Watch::new(folder.path(), listener, settings);
    let outcome = watch.until_end(&mut child, is_decided).and_then(|end| Ok((watch.notes()?, end)));
    tree::end_all();
    outcome
}

/// The library stays in memory, since a temporary folder may forbid running what is in it.
fn prepare(folder: &Path, settings: &Settings) -> io::Result<(File, UnixListener)> {
    let mut library = File::from(memfd_create(LIBRARY, MemfdFlags::CLOEXEC)?);
    library.write_all(LIBRARY_BYTES)?;
    for name in [LIBRARY, "libcuda.so", "libcuda.so.1"] {
        symlink(format!("/proc/{}/fd/{}", std::process::id(), library.as_raw_fd()), folder.join(name))?;
    }
    // cudarc looks only for the first.
    for name in ["libnccl.so", "libnccl.so.2"] {
        settings.nccl.iter().try_for_each(|nccl| symlink(nccl, folder.join(name)))?;
    }
    let job = Job { devices: settings.devices, nodes: settings.nodes, most_calls: settings.most_calls };
    fs::write(folder.join(JOB), serde_json::to_vec(&job)?)?;
    // A socket's path has at most 107 bytes, and the folder's may have more.
    let opened = File::open(folder)?;
    let listener = UnixListener::bind(format!("/proc/self/fd/{}/{SOCKET}", opened.as_raw_fd()))?;
    listener.set_nonblocking(true).map(|()| (library, listener))
}

/// Becomes the command, whose processes then write their notes in the folder. It returns only why it could not.
pub fn on_driver(command: &[OsString], folder: &Path) -> String {
    // A launcher may start one of these for each rank, and other nodes load the library from there too.
    let place = || {
        fs::create_dir_all(folder)?;
        let (folder, mut file) = (folder.canonicalize()?, tempfile::NamedTempFile::new_in(folder)?);
        if folder.join(JOB).exists() {
            return Err(io::Error::other(format!("it holds a {JOB}")));
        }
        if fs::read(folder.join(LIBRARY)).is_ok_and(|bytes| bytes == LIBRARY_BYTES) {
            return Ok(folder);
        }
        file.write_all(LIBRARY_BYTES)?;
        file.as_file().set_permissions(fs::Permissions::from_mode(0o755))?;
        file.persist(folder.join(LIBRARY)).map(|_| folder).map_err(io::Error::from)
    };
    match place().and_then(|folder| preloading(command, &folder)) {
        Ok(mut started) => format!("cannot run {}: {}", command[0].display(), started.exec()),
        Err(cause) => format!("cannot record into {}: {cause}", folder.display()),
    }
}
