//! The collectives that `TORCH_DISTRIBUTED_DEBUG=DETAIL` found to differ. Each rank compares its own
//! with the members' in turn and names the first that differs, so being named often proves nothing.

use std::collections::BTreeMap;

use collcheck_sim::IndexMap;

use crate::diagnose::candidate::{Candidate, Doubt};
use crate::diagnose::report::Kind;
use crate::job::{Job, Op};
use crate::output::{Clue, Fingerprint, What};
use crate::words::{ranks, sorted};

fn text(print: &Fingerprint) -> String {
    let name = match crate::dump::operation(&print.op) {
        Op::Other => print.op.to_ascii_lowercase(),
        op => op.name().to_owned(),
    };
    let seq = print.seq.map_or(String::new(), |seq| format!(" #{seq}"));
    let tensors = if print.tensors.is_empty() { String::new() } else { format!(" of {}", print.tensors) };
    format!("{name}{seq}{tensors}")
}

pub(super) fn find(job: &Job) -> Vec<Candidate> {
    let messages = job.output.clues.iter().filter_map(|clue| match &clue.what {
        What::Fingerprints([own, other]) => Some((clue, own, other)),
        _ => None,
    });
    let messages: Vec<_> = messages.collect();
    // Each member's call, and the message that it wrote itself.
    let mut calls = BTreeMap::<u32, String>::new();
    let mut writers = BTreeMap::<u32, &Clue>::new();
    let mut is_one_group = true;
    for &(clue, own, other) in &messages {
        for print in [own, other] {
            is_one_group &= *calls.entry(print.seat).or_insert(text(print)) == text(print);
        }
        let writer = writers.entry(own.seat).or_insert(clue);
        is_one_group &= writer.rank.zip(clue.rank).is_none_or(|(a, b)| a == b);
        if writer.rank.is_none() {
            *writer = clue;
        }
    }
    // The members before the one that a message names agree with its writer.
    if let Some(&(_, own, other)) = messages.iter().max_by_key(|(.., other)| other.seat) {
        (0..other.seat).for_each(|seat| _ = calls.entry(seat).or_insert(text(own)));
    }
    let mut sides = IndexMap::<&str, Vec<u32>>::default();
    calls.iter().for_each(|(&seat, call)| sides.entry(call).or_default().push(seat));
    sides.sort_by(|_, a, _, b| b.len().cmp(&a.len()));
    let Some(((usual_call, usual), (odd_call, odd))) = sides.get_index(0).zip(sides.get_index(1)) else {
        return Vec::new();
    };

    let is_world =
        is_one_group && messages.iter().all(|(clue, own, _)| clue.rank.is_none_or(|rank| rank == own.seat));
    let seen = calls.last_key_value().map_or(0, |(&last, _)| last as usize + 1);
    let rank = |seat: &u32| {
        let own = writers.get(seat).and_then(|clue| clue.rank);
        own.or(Some(*seat).filter(|&seat| is_world && (seat as usize) < job.ranks.len()))
    };
    let world = |seats: &[u32]| sorted(seats.iter().filter_map(rank));
    let name = |seats: &[u32]| match world(seats) {
        known if known.len() == seats.len() => ranks(&known),
        _ => format!("{} of the group", ranks(seats)),
    };
    let message = format!("the call is {odd_call} on {}, but {usual_call} on {}", name(odd), name(usual));
    let help = "all members must make the same call, with the same shapes and dtypes; look for what differs on these ranks";
    let others: Vec<_> = sides.values().skip(1).flatten().copied().collect();
    let mut candidate = Candidate::new(Kind::Mismatch, &world(&others), message, help);
    for side in [odd, usual] {
        let raised =
            |clue: &&Clue| clue.site.is_some() && clue.is_of_a_victim() && clue.rank == rank(&side[0]);
        if let Some(clue) = job.output.clues.iter().find(raised) {
            candidate = candidate.at_clue(clue, name(side));
        }
    }
    candidate.places.dedup_by(|a, b| a.location == b.location);
    let unseen = if is_world { job.ranks.len().max(seen) } else { seen } - calls.len();
    // Every member raises the error, so a group of which some wrote none may have still more.
    let is_whole = writers.len() == seen || (job.size_known && is_world);
    if !is_one_group {
        let writers = super::ranks_of(messages.iter().map(|(clue, ..)| *clue));
        candidate = candidate
            .suspecting(&writers)
            .doubt(Doubt::Tie, "the messages are of several groups, which they do not name");
    } else if usual.len() < odd.len() + unseen.max(1) || (!is_whole && usual.len() < 3 * odd.len()) {
        let why = if is_whole && unseen == 0 {
            "neither side is a minority"
        } else {
            "too few members' calls are known to show a minority"
        };
        candidate = candidate.suspecting(&world(usual)).doubt(Doubt::Tie, why);
    }
    let is_named = others
        .iter()
        .all(|seat| writers.get(seat).is_some_and(|clue| clue.rank.is_some() && clue.guess.is_none()));
    let is_all =
        writers.len() == seen && seen == job.ranks.len() && messages.iter().all(|(clue, ..)| clue.times == 1);
    let why = "the messages give ranks within a group, which need not be the world";
    let candidate =
        candidate.doubt_if(!is_whole, Doubt::Tie, "the messages of some members are not in the input");
    vec![Candidate {
        victims: world(usual),
        ..candidate.doubt_if(!is_named && !is_all, Doubt::Identity, why)
    }]
}
