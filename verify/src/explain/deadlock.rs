//! A cycle as a finding: who is at fault, and what to change.

use collcheck_sim::machine::{Machine, Need};
use collcheck_sim::plan::{Job, PortKind, StepKind};
use collcheck_sim::{IndexMap, WorldRank};

use super::culprit::{self, Poll};
use super::cycle::{Cycle, End, Stretch};
use super::reliance;
use crate::phrase::{Teller, ranks, ranks_do};
use crate::{Finding, FindingKind, Place};

const MOST_PLACES: usize = 6;

/// Why a stretch's needed call comes after its blocked one.
#[derive(PartialEq, Eq)]
enum Order {
    Written,
    /// The two are in one group, on different communicators.
    Grouped,
    /// The needed call is written first, but its launch was left to the background.
    Unpolled,
}

pub(super) fn explain(
    teller: Teller<'_>,
    machine: &Machine<'_>,
    cycle: &Cycle,
    like_ranks: &[WorldRank],
) -> Finding {
    let job = machine.job;
    let poll = culprit::most_outnumbered(job, cycle);
    let unwritten = cycle.stretches.iter().find(|stretch| order(job, stretch) != Order::Written);
    let last = *cycle.stretches.last().expect("a cycle leaves some rank");
    let focus = unwritten.copied().or(poll.as_ref().map(|poll| poll.stretch)).unwrap_or(last);
    let minority = poll.as_ref().filter(|poll| poll.is_minority() && cycle.stretches.len() == 2);
    let culprits = match minority {
        Some(poll) if unwritten.is_none() || order(job, &poll.stretch) != Order::Unpolled => &poll.alike,
        _ => like_ranks,
    };
    let (message, help) = match order(job, &focus) {
        Order::Written => written(teller, cycle, focus, poll.as_ref(), like_ranks),
        other => unordered(teller, focus, other == Order::Grouped),
    };
    let mut finding =
        Finding::new(FindingKind::Deadlock, culprits, message, places(teller, cycle, focus), help);
    finding.cycle = cycle.waits(teller, machine);
    reliance::of_cycle(teller, machine, cycle, &mut finding);
    let rank = focus.needed.at.rank;
    finding.notes.extend(teller.membership(job.comm_at(rank, focus.blocked.port)));
    if focus.needed.port.comm != focus.blocked.port.comm {
        finding.notes.extend(teller.membership(job.comm_at(rank, focus.needed.port)));
    }
    match minority {
        Some(poll) => finding.also_on(&others_like(job, poll, like_ranks)),
        None => finding,
    }
}

/// Of the ranks in like cycles, those that order the two calls as the minority does.
fn others_like(job: &Job<'_>, poll: &Poll, like_ranks: &[WorldRank]) -> Vec<WorldRank> {
    let own = culprit::habit(job, &poll.stretch, poll.alike[0]);
    like_ranks.iter().copied().filter(|&rank| culprit::habit(job, &poll.stretch, rank) == own).collect()
}

fn order(job: &Job<'_>, stretch: &Stretch) -> Order {
    let Stretch { needed, blocked, .. } = stretch;
    let plan = job.plan(needed.at.rank);
    let issuer = |end: &End| match plan.step(end.step).kind {
        StepKind::Kernel(kernel) => plan.launch(plan.kernel(kernel).launch).step,
        _ => end.step,
    };
    match issuer(needed).cmp(&issuer(blocked)) {
        std::cmp::Ordering::Less => Order::Unpolled,
        std::cmp::Ordering::Equal
            if needed.port.comm != blocked.port.comm && !matches!(stretch.need, Need::Links { .. }) =>
        {
            Order::Grouped
        }
        _ => Order::Written,
    }
}

fn unordered(teller: Teller<'_>, focus: Stretch, grouped: bool) -> (String, String) {
    let (rank, needed, blocked) =
        (focus.needed.at.rank, teller.what(focus.needed.at), teller.what(focus.blocked.at));
    let (first, second) = (teller.comm(focus.blocked.port.comm), teller.comm(focus.needed.port.comm));
    if grouped {
        return (
            format!(
                "rank {rank} groups {needed} with {blocked}, and it hangs if NCCL launches `{first}` before `{second}`"
            ),
            format!(
                "on rank {rank}, make {} before the group, or group these calls alike on every rank",
                teller.call(focus.needed.at)
            ),
        );
    }
    (
        format!(
            "rank {rank} has not polled {needed} when it calls {blocked}, so they can take effect in either order"
        ),
        format!("put `poll {second}` before line {}", teller.line(focus.blocked.at)),
    )
}

fn written(
    teller: Teller<'_>,
    cycle: &Cycle,
    focus: Stretch,
    poll: Option<&Poll>,
    like_ranks: &[WorldRank],
) -> (String, String) {
    let Stretch { needed, blocked, .. } = focus;
    let movers = poll.map_or(vec![needed.at.rank], |poll| poll.alike.clone());
    let mut help =
        format!("on {}, issue {} before {}", ranks(&movers), teller.call(needed.at), teller.call(blocked.at));
    let all = |test: fn(PortKind, PortKind) -> bool| {
        cycle.stretches.iter().all(|s| test(s.blocked.port.kind, s.needed.port.kind))
    };
    let sends_first =
        all(|blocked, needed| matches!((blocked, needed), (PortKind::Send(_), PortKind::Recv(_))));
    let recvs_first =
        all(|blocked, needed| matches!((blocked, needed), (PortKind::Recv(_), PortKind::Send(_))));
    let apart = cycle.hops.len() > cycle.stretches.len();
    if apart && (sends_first || recvs_first) && needed.port.comm == blocked.port.comm {
        help += ";\nor put the send and the recv in one `group { ... }` on each rank";
    }
    if let Some(link) = cycle.stretches.iter().find(|stretch| matches!(stretch.need, Need::Links { .. })) {
        help += &format!(
            ";\nor connect beforehand, with `all_to_all {} count=1` on all its members",
            teller.comm(link.blocked.port.comm)
        );
    }
    if !apart && needed.port.comm == blocked.port.comm {
        help = format!(
            "on rank {}, move {} into a group of its own, before the one it is in",
            needed.at.rank,
            teller.call(needed.at)
        );
    }
    let (first, second, who) = (teller.what(blocked.at), teller.what(needed.at), ranks(like_ranks));
    let message = match poll {
        Some(poll) if cycle.stretches.len() == 2 => {
            let (we, they) = (ranks_do(&poll.alike, "issue"), ranks_do(&poll.unlike, "do"));
            format!(
                "{we} {first} before {second}, and {they} {}",
                if poll.reversed { "the reverse" } else { "not" }
            )
        }
        _ if sends_first => format!("{who} each send before they receive, so all wait in a send"),
        _ if recvs_first => format!("{who} each receive before they send, so nothing is ever sent"),
        _ => format!("{who} wait for each other: rank {}'s {first} holds up its {second}", needed.at.rank),
    };
    (message, help)
}

/// The two ends of each stretch, `focus` first, with those on the same line folded.
fn places(teller: Teller<'_>, cycle: &Cycle, focus: Stretch) -> Vec<Place> {
    let mut sites: IndexMap<_, (End, Vec<WorldRank>)> = IndexMap::default();
    for stretch in std::iter::once(&focus).chain(&cycle.stretches) {
        for (end, is_blocked) in [(stretch.blocked, true), (stretch.needed, false)] {
            let ranks = &mut sites.entry((teller.span(end.at), is_blocked)).or_insert((end, Vec::new())).1;
            ranks.extend((ranks.first() != Some(&end.at.rank)).then_some(end.at.rank));
        }
    }
    let place = |((_, is_blocked), (end, who)): ((_, bool), (End, Vec<WorldRank>))| {
        let label = match is_blocked {
            true => format!("{} here", ranks_do(&who, "wait")),
            false => format!("{} cannot get to this", ranks(&who)),
        };
        teller.place(end.at, label)
    };
    sites.into_iter().take(MOST_PLACES).map(place).collect()
}
