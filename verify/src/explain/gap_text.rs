//! A call with no counterpart in words, traced to the call that was skipped, added or misdirected.

use collcheck_sim::plan::{Job, PortKind};

use super::gap::{Gap, Party, Symptom};
use super::links::WrongPeer;
use crate::alike::Sides;
use crate::blame::surplus_text;
use crate::phrase::{At, CallDescriber, count, ordinal, ranks, ranks_do};
use crate::{Finding, FindingKind, odd};

fn noun(party: &Party) -> &'static str {
    match party.port.kind {
        PortKind::Send(_) if party.port.is_captured => "captured send",
        PortKind::Recv(_) if party.port.is_captured => "captured recv",
        _ if party.port.is_captured => "captured collective",
        PortKind::Signal(_, false) => "plain signal",
        PortKind::Signal(_, true) => "replayed signal",
        PortKind::WaitSignal(_, false) => "plain wait",
        PortKind::WaitSignal(_, true) => "replayed wait",
        PortKind::FirstOneSided => "first one-sided call",
        PortKind::Register => "registration",
        PortKind::Send(_) => "send",
        PortKind::Recv(_) => "recv",
        PortKind::Barrier => "barrier",
        PortKind::Init => "init",
        PortKind::Destroy | PortKind::Leave => "destroy",
        PortKind::Collective | PortKind::Connect => "collective",
    }
}

fn tally(party: &Party) -> String {
    let who = match party.ranks.len() {
        many @ 9.. => format!("{many} ranks make"),
        _ => ranks_do(&party.ranks, "make"),
    };
    format!("{who} {}", count(party.calls as u64, noun(party)))
}

pub(super) fn explain(describer: CallDescriber<'_>, job: &Job<'_>, gap: &Gap) -> Finding {
    let Gap { longer, shorter, culprits, .. } = gap;
    let (track, surplus, example) = gap.surplus(describer, job);
    let (at, unmatched, lacker) = (track.at(surplus.index), gap.unmatched(job), shorter.ranks[0]);
    let has_stack = !describer.stack(at).is_empty();
    let theirs = has_stack.then(|| shorter.track(describer, job));
    let instead = theirs.as_ref().and_then(|theirs| theirs.unlike(&track, surplus.index));
    let calls = [at, instead.unwrap_or(at)];
    let describer = describer.among(&calls);
    let sides = Sides::new(describer, job, longer.port, [&longer.ranks, &shorter.ranks], culprits);
    let (mut message, label, mut help) = surplus_text(describer, at, &sides.makers, &sides.lackers, culprits);
    let mut places = vec![describer.place(describer.replay(at).unwrap_or(at), label)];
    places.extend(describer.replay(at).map(|_| describer.place(at, "which has this call")));
    if let Some(example) = example.filter(|&example| describer.span(example) != describer.span(at)) {
        places.insert(
            0,
            describer
                .place(example, format!("rank {lacker} lacks this call, which rank {} makes", example.rank)),
        );
    }
    let paired = |it: At| describer.place(it, format!("so this call of rank {} is paired with it", it.rank));
    places.extend(instead.map(paired));
    if unmatched != at {
        let label = format!(
            "so rank {}'s {} {} has no counterpart",
            unmatched.rank,
            ordinal(shorter.calls),
            noun(longer)
        );
        places.push(describer.place(unmatched, label));
    }

    let (comms, name) = (&describer.program.comms, describer.comm(longer.port.comm));
    let between = if gap.link().is_some() { "between these two " } else { "" };
    let mut notes = vec![format!("{between}on `{name}`, {} and {}", tally(longer), tally(shorter))];
    notes.extend(sides.notes.iter().cloned().chain(surplus.caveat(describer, &track)));
    if gap.link().is_some() && instead.is_none() && surplus.index == 0 && unmatched != at && example.is_none()
    {
        notes.push(format!(
            "that is going by the loop variables; if rank {lacker} is meant to lag behind, the odd one is {}",
            describer.call(unmatched)
        ));
    }
    notes.extend(match gap.symptom {
        Symptom::Wait(..) => None,
        Symptom::Cycle(_) => {
            Some("the later calls are paired one off, and then wait for each other in a cycle".to_owned())
        }
        Symptom::Queues => Some(
            "NCCL makes all_to_all, gather and scatter of sends and recvs, so later messages meet theirs"
                .to_owned(),
        ),
    });
    if longer.port.is_captured {
        notes.push(
            "a capture is collective: NCCL connects during it, and all members must capture the call"
                .to_owned(),
        );
    }
    if matches!(longer.port.kind, PortKind::WaitSignal(..)) {
        notes.extend(
            job.program.stops_work().then(|| "no `abort` or `revoke` ends a `wait_signal`".to_owned()),
        );
        notes.extend(
            job.program.has_graphs().then(|| "replayed and plain signals are counted apart".to_owned()),
        );
    }
    let mut is_skipped = longer.port.kind != PortKind::FirstOneSided;
    if !is_skipped {
        notes.push(
            "on NCCL 2.29 and 2.30, a rank's first one-sided call on a communicator waits for every member's"
                .to_owned(),
        );
        message = format!(
            "{} waits for {}, with no one-sided call on `{name}`",
            describer.call(at),
            ranks(&shorter.ranks)
        );
        places = vec![describer.place(at, format!("the first one-sided call of rank {}", at.rank))];
        help = format!("have every member of `{name}` make a one-sided call, such as a `signal` to itself");
    }
    if longer.port.kind == PortKind::Init && comms.decl(longer.port.comm).parent.is_some() {
        notes.push(
            "a split needs every member of its parent, even one that will not use the result".to_owned(),
        );
    }
    if let Some(other) = comms.meaning(job.meets_on(shorter.port), lacker).filter(|&other| other != gap.comm)
    {
        is_skipped = false;
        let list = |comm| comms.members(comm).iter().take(16).map(|rank| rank.0).collect::<Vec<_>>();
        notes = vec![format!(
            "`{name}` is {:?} on rank {}, but {:?} on rank {lacker}",
            list(gap.comm),
            at.rank,
            list(other)
        )];
        places = vec![describer.place(at, format!("on rank {}, this waits for rank {lacker}", at.rank))];
        message = format!(
            "ranks {} and {lacker} disagree on who is in `{name}`, so their calls never meet",
            at.rank
        );
        help = format!("give `{name}` the same list, in the same order, on all of its members");
    } else {
        notes.extend(describer.membership(gap.comm));
    }
    let mut finding =
        Finding { notes, ..Finding::new(FindingKind::MissingCall, culprits, message, places, help) };
    if let Some(theirs) = theirs.filter(|_| is_skipped) {
        odd::explain(describer, &mut finding, longer.port, [&track, &theirs], surplus, &sides);
    }
    finding
}

pub(super) fn wrong_peer(describer: CallDescriber<'_>, job: &Job<'_>, wrong: &WrongPeer) -> Finding {
    let WrongPeer { made, stranger, neglected, answered } = wrong;
    let track = made.track(describer, job);
    let at = track.at(track
        .surplus_over(&stranger.track(describer, job))
        .map_or(stranger.calls, |surplus| surplus.index));
    let (rank, named, meant) = (at.rank, stranger.ranks[0], neglected.ranks[0]);
    let peer = describer.program.comms.seat(made.port.comm, meant).map_or(0, |seat| seat.rank.0);
    let message = format!(
        "rank {rank}'s {} seems to have the wrong peer: rank {meant} has a {} for it, and rank {named} has none",
        describer.call(at),
        noun(neglected)
    );
    let places = vec![
        describer.place(at, format!("rank {rank} names rank {named}")),
        describer.place(neglected.call(job, *answered), format!("rank {meant} is left with this")),
    ];
    Finding::new(
        FindingKind::MissingCall,
        &made.ranks,
        message,
        places,
        format!("use peer={peer} on rank {rank}"),
    )
}
