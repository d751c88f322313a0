//! NCCL's warnings about other ranks. Those who write them are victims, and a warning gives a host
//! and never a process, so nobody is more than a suspect.

use collcheck_sim::IndexMap;

use super::{FOR_LOGS, ranks_of, who};
use crate::diagnose::candidate::{Candidate, Doubt};
use crate::diagnose::report::Kind;
use crate::output::{Clue, Output, Trouble, What};
use crate::words::{ranks, sorted};

/// Such as "192.0.2.33 (ranks 4 and 5)".
fn host(output: &Output, address: &str) -> String {
    match output.roster.on_host(address) {
        known if known.is_empty() => address.to_owned(),
        known => format!("{address} ({})", ranks(&known)),
    }
}

fn lost(output: &Output, by_host: &IndexMap<&str, Vec<&Clue>>) -> Option<Candidate> {
    let writers = super::victims(output);
    let quiet = |address: &str| {
        let mut quiet = output.roster.on_host(address);
        quiet.retain(|rank| writers.binary_search(rank).is_err());
        quiet
    };
    // A victim that ends is lost to its own peers in turn. Of equals, `max_by_key` takes the last.
    let (address, clues) = by_host.iter().rev().max_by_key(|(address, clues)| {
        let has_writers = output.roster.on_host(address).len() > quiet(address).len();
        (!quiet(address).is_empty(), !has_writers, clues.len())
    })?;
    let message = format!("{} lost the connection to {}", who(clues.iter().copied()), host(output, address));
    let (mut suspects, known) = (quiet(address), output.roster.on_host(address));
    let mut help = format!(
        "look at the output and the `dmesg` of {address} for a process that died, and else at its NIC and link"
    );
    if known.is_empty() {
        help += "; NCCL_DEBUG=INFO prints each host's address, which gives its ranks";
    } else if suspects.is_empty() {
        suspects = known;
    }
    let why = "the warning cannot tell a process that died from another on its host, or from a broken link";
    let candidate = Candidate::new(Kind::LostPeer, &suspects, message, help).doubt(Doubt::LookAlike, why);
    Some(Candidate { victims: writers, ..candidate })
}

pub(super) fn find(output: &Output) -> Vec<Candidate> {
    let (mut by_host, mut duplicates, mut sizes) = (IndexMap::<_, Vec<_>>::default(), Vec::new(), Vec::new());
    for clue in &output.clues {
        match &clue.what {
            What::Warning { trouble: Trouble::LostPeer(host), .. } => {
                by_host.entry(host.as_str()).or_default().push(clue)
            }
            What::Warning { trouble: Trouble::DuplicateGpu, text } => duplicates.push((clue, text)),
            What::Warning { trouble: Trouble::Sizes(peer), text } => sizes.push((clue, text, peer)),
            _ => {}
        }
    }
    let mut found = Vec::from_iter(lost(output, &by_host));
    if let Some((_, text)) = duplicates.first() {
        let writers = duplicates.iter().map(|(clue, _)| *clue);
        let help = "give each process a GPU of its own before its first collective, as with `torch.cuda.set_device(local_rank)`, and check CUDA_VISIBLE_DEVICES";
        let candidate = Candidate::new(
            Kind::DuplicateGpu,
            &ranks_of(writers),
            format!("ranks share a GPU: {text}"),
            help,
        );
        found.push(candidate.doubt(Doubt::Tie, "nothing shows whose GPU it should have been"));
    }
    if let Some((clue, text, peer)) = sizes.first() {
        let from = peer.as_ref().map_or("a peer".to_owned(), |peer| host(output, peer));
        let message = format!("{} got a message of the wrong size from {from}: {text}", clue.who());
        let peers =
            sizes.iter().filter_map(|(.., peer)| peer.as_ref()).flat_map(|peer| output.roster.on_host(peer));
        let both = sorted(peers.chain(ranks_of(sizes.iter().map(|(clue, ..)| *clue))));
        let help = format!("ranks differ in a call's size, or in NCCL's variables; {FOR_LOGS}");
        found.push(
            Candidate::new(Kind::Mismatch, &both, message, help)
                .doubt(Doubt::Tie, "either end may be the odd one"),
        );
    }
    found
}
