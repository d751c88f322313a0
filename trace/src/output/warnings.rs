//! NCCL's warnings, and the addresses that it prints at its start. The forms are those of its
//! `init.cc`, `socket.cc`, `net_ib.cc`, `net_socket.cc`, `shmutils.cc` and `alloc.h`.

use super::scan::{after, word_after};
use super::{Clues, What, Writer};
use crate::words::clean;

/// What a warning is about.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Trouble {
    DuplicateGpu,
    /// The writer could not get memory.
    Memory,
    /// A call of the writer's to CUDA failed.
    Cuda,
    /// The host with this name or address no longer answers.
    LostPeer(String),
    /// A peer, perhaps with its address, sent more or less than the writer expected.
    Sizes(Option<String>),
    Other,
}

/// The host in `192.0.2.33<44914>`, or in Gloo's `[192.0.2.33]:44914`.
fn peer(text: &str) -> Option<String> {
    let address = ["peer ", "onnect to ", "Read error "].iter().find_map(|key| {
        text.split(key).skip(1).find_map(|rest| {
            let word = rest.split(' ').next()?;
            word.strip_prefix('[').map_or(word.split_once('<'), |word| word.split_once("]:"))
        })
    });
    address.map(|(host, _)| clean(host.trim_start_matches("::ffff:")))
}

fn trouble(text: &str) -> Trouble {
    const MEMORY: [&str; 5] = [
        "out of memory",
        "Failed to CUDA ",
        "Failed to malloc",
        "Error while creating shared memory",
        "failed to extend /dev/shm",
    ];
    if text.contains("Duplicate GPU detected") || text.contains("Multiple Ranks are using the same GPU") {
        Trouble::DuplicateGpu
    } else if text.contains("essage truncated") || text.contains("collective mismatch error") {
        Trouble::Sizes(peer(text))
    } else if MEMORY.iter().any(|words| text.contains(words)) {
        Trouble::Memory
    } else if text.contains("Cuda failure") {
        Trouble::Cuda
    } else {
        peer(text).map_or(Trouble::Other, Trouble::LostPeer)
    }
}

pub(super) fn logged(body: &str, by: Writer, clues: &mut Clues) {
    clues.push(by, What::Warning { text: clean(body.trim()), trouble: trouble(body) }, None);
}

/// PyTorch quotes NCCL's last warning in its exception, and Gloo's errors name the peer too.
pub(super) fn quoted(text: &str, clues: &mut Clues) {
    const STARTS: [&str; 11] = [
        "Cuda failure ",
        "Failed to CUDA ",
        "Duplicate GPU detected :",
        "socketProgress: Connection closed by remote peer",
        "Got completion from peer",
        "socketStartConnect: ",
        "socketPollConnect: ",
        "Message truncated : ",
        "Error while creating shared memory segment",
        "Connection closed by peer [",
        "Read error [",
    ];
    if let Some(at) = STARTS.iter().filter(|start| text.contains(**start)).find_map(|start| text.find(start))
    {
        logged(&text[at..], Writer::of(&text[..at]), clues);
    }
}

/// From `Bootstrap: Using eth0:192.0.2.31<0>`, and the like lines of the networks.
pub(super) fn addresses(body: &str) -> impl Iterator<Item = String> {
    let list = after(body.trim_end(), "Using ")
        .filter(|_| body.starts_with("Bootstrap") || body.starts_with("NET/"));
    let words = list.unwrap_or("").split(' ').filter(|word| word.ends_with('>'));
    words.filter_map(|word| word_after(word, ":", &['<'])).map(clean)
}
