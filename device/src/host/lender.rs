//! Hands this process's memory files to the user's other processes on this host.
//!
//! It goes by an abstract socket, as NCCL's own sharing of descriptors does. That leaves no file, and
//! works between containers that share a network but cannot see one another's processes.

use std::fs::{self, File};
use std::io::{self, ErrorKind, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::Path;
use std::sync::Mutex;

use rustix::io::Errno;
use rustix::net::sockopt::socket_peercred;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, recvmsg, sendmsg,
};

use super::note_move;
use crate::lock;

const NUMBERS: u32 = 1 << 22;

fn address(number: u32) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("collcheck-lender-{number}"))
}

/// Any user can reach an abstract socket.
fn check_user(peer: &UnixStream) -> io::Result<()> {
    let is_ours = socket_peercred(peer)?.uid == rustix::process::geteuid();
    if is_ours { Ok(()) } else { Err(Errno::ACCESS.into()) }
}

/// Starts this process's lender unless it has one, and returns its number, which has 22 bits.
pub(super) fn start() -> io::Result<u32> {
    static STARTED: Mutex<Option<u32>> = Mutex::new(None);
    let mut started = lock(&STARTED);
    let mut number = std::process::id() % NUMBERS;
    while started.is_none() {
        match UnixListener::bind_addr(&address(number)?) {
            Ok(listener) => {
                std::thread::Builder::new().name("lender".to_owned()).spawn(move || serve(&listener))?;
                *started = Some(number);
            }
            // A process in another container has the same id.
            Err(cause) if cause.kind() == ErrorKind::AddrInUse => number = (number + 1) % NUMBERS,
            Err(cause) => return Err(cause),
        }
    }
    Ok(started.unwrap_or(number))
}

/// A peer sends a name. It gets the file if this process still has it open, or else an `errno`.
fn serve(listener: &UnixListener) {
    for peer in listener.incoming().flatten().filter(|peer| check_user(peer).is_ok()) {
        let found = find(&peer);
        let files: Vec<_> = found.iter().map(AsFd::as_fd).collect();
        let errno = found.as_ref().err().and_then(io::Error::raw_os_error).unwrap_or(0) as u8;
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut passed = SendAncillaryBuffer::new(&mut space);
        passed.push(SendAncillaryMessage::ScmRights(&files));
        note_move();
        _ = sendmsg(&peer, &[IoSlice::new(&[errno])], &mut passed, SendFlags::NOSIGNAL);
    }
}

fn find(peer: &UnixStream) -> io::Result<File> {
    let target = format!("/memfd:{} (deleted)", io::read_to_string(peer.take(64))?);
    let links: Vec<_> = fs::read_dir("/proc/self/fd")?.flatten().map(|entry| entry.path()).collect();
    // A new file tends to have a high number.
    let link = links.iter().rfind(|link| fs::read_link(link).is_ok_and(|to| to == Path::new(&target)));
    File::options().read(true).write(true).open(link.ok_or(Errno::NOENT)?)
}

/// The memory file of this name, from the lender of this number.
pub(super) fn borrow(number: u32, name: &str) -> io::Result<File> {
    let mut lender = UnixStream::connect_addr(&address(number)?)?;
    check_user(&lender)?;
    note_move();
    lender.write_all(name.as_bytes())?;
    lender.shutdown(Shutdown::Write)?;
    let (mut errno, mut space) =
        ([Errno::NOENT.raw_os_error() as u8], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
    let mut passed = RecvAncillaryBuffer::new(&mut space);
    recvmsg(&lender, &mut [IoSliceMut::new(&mut errno)], &mut passed, RecvFlags::CMSG_CLOEXEC)?;
    let file = passed.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut files) => files.next(),
        _ => None,
    });
    // A file that was sent and has not come was dropped for lack of descriptors.
    let cause =
        if errno == [0] { Errno::MFILE.into() } else { io::Error::from_raw_os_error(errno[0].into()) };
    file.map(File::from).ok_or(cause)
}
