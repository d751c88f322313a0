//! Messages between the double's processes, over abstract Unix sockets, which leave no file behind.

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, LazyLock, Mutex};
use std::{process, thread};

static MAIL: Mutex<BTreeMap<u64, Vec<u8>>> = Mutex::new(BTreeMap::new());
static ARRIVAL: Condvar = Condvar::new();
static PEERS: LazyLock<Mutex<HashMap<u32, UnixStream>>> = LazyLock::new(Mutex::default);

/// This process's address. It listens from the first use on.
pub(crate) static HERE: LazyLock<u32> = LazyLock::new(|| {
    let listener = UnixListener::bind_addr(&address(process::id())).expect("a free address");
    thread::spawn(move || listener.incoming().flatten().for_each(|peer| _ = thread::spawn(|| deliver(peer))));
    process::id()
});

fn address(process: u32) -> SocketAddr {
    SocketAddr::from_abstract_name(format!("collcheck-nccl-double-{process}")).expect("a short name")
}

/// The same number in every process.
pub(crate) fn digest(label: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    label.hash(&mut hasher);
    hasher.finish()
}

fn deliver(mut peer: UnixStream) -> io::Result<()> {
    loop {
        let mut header = [[0; 8]; 2];
        peer.read_exact(header.as_flattened_mut())?;
        let [label, size_bytes] = header.map(u64::from_le_bytes);
        let mut bytes = vec![0; size_bytes as usize];
        peer.read_exact(&mut bytes)?;
        MAIL.lock().unwrap().insert(label, bytes);
        ARRIVAL.notify_all();
    }
}

/// What is sent to a dead process is lost.
pub(crate) fn send(to: u32, label: impl Hash, bytes: &[u8]) {
    let mut peers = PEERS.lock().unwrap();
    let Some(mut peer) = peers.remove(&to).or_else(|| UnixStream::connect_addr(&address(to)).ok()) else {
        return;
    };
    let header = [digest(label), bytes.len() as u64].map(u64::to_le_bytes);
    if peer.write_all(header.as_flattened()).and_then(|()| peer.write_all(bytes)).is_ok() {
        peers.insert(to, peer);
    }
}

/// Makes its holders' waits for mail give up.
#[derive(Clone, Default)]
pub(crate) struct Stop(Arc<AtomicBool>);

impl Stop {
    pub(crate) fn set(&self, is_stopped: bool) {
        let _mail = MAIL.lock().unwrap();
        self.0.store(is_stopped, Ordering::SeqCst);
        ARRIVAL.notify_all();
    }

    pub(crate) fn is_set(&self) -> bool {
        self.0.load(Ordering::SeqCst)
    }
}

/// `None` if it is stopped first.
pub(crate) fn receive(label: impl Hash, stop: &Stop) -> Option<Vec<u8>> {
    let label = digest(label);
    let is_waiting = |mail: &mut BTreeMap<_, _>| !mail.contains_key(&label) && !stop.is_set();
    ARRIVAL.wait_while(MAIL.lock().unwrap(), is_waiting).unwrap().remove(&label)
}
