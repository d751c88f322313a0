//! A cycle as a finding: who is at fault, and what to change.

use std::cmp::Ordering;

use collcheck_sim::machine::{Machine, Need};
use collcheck_sim::plan::{Job, PortKind, Role, StepKind};
use collcheck_sim::{IndexMap, Verb, WorldRank};

use super::culprit::{self, OrderVote};
use super::cycle::{Cycle, End, Stretch};
use super::{reliance, same_thread, story};
use crate::phrase::{At, CallDescriber, ranks, ranks_do};
use crate::{Finding, FindingKind, Place};

const MOST_PLACES: usize = 6;

/// Why a stretch's needed call comes after its blocked one.
#[derive(PartialEq, Eq)]
enum Order {
    Written,
    /// The two are in one group, on different communicators.
    Grouped,
    /// The two are in one group, which NCCL works through in stages.
    Staged,
    /// The needed call is written first, but its launch was left to the background.
    Unpolled,
}

pub(super) fn explain(
    describer: CallDescriber<'_>,
    machine: &Machine<'_>,
    cycle: &Cycle,
    like_ranks: &[WorldRank],
) -> Finding {
    let job = machine.job;
    let ends = cycle.stretches.iter().take(MOST_PLACES).flat_map(|it| [it.blocked.at, it.needed.at]);
    let calls: Vec<_> = ends.collect();
    let describer = describer.among(&calls);
    if let Some(story) = story::tell(describer, machine, cycle) {
        let places = places(describer, job, cycle, cycle.stretches[0]);
        let mut finding =
            Finding::new(FindingKind::Deadlock, &story.ranks, story.message, places, story.help);
        (finding.story, finding.cycle) = (story.events, cycle.waits(describer, machine));
        reliance::of_cycle(describer, machine, cycle, &mut finding);
        return finding;
    }
    if let Some(finding) = kept_to_the_end(describer, machine, cycle) {
        return finding;
    }
    let with = |wanted: fn(Order) -> bool| {
        cycle.stretches.iter().copied().find(|stretch| wanted(order(job, stretch)))
    };
    let unpolled = with(|order| order == Order::Unpolled);
    // A tie says something only if the two sides are all there is to the cycle.
    let vote = culprit::most_outnumbered(job, cycle)
        .filter(|vote| unpolled.is_none() && (vote.is_minority() || cycle.stretches.len() == 2));
    let minority = vote.as_ref().filter(|vote| vote.is_minority());
    let focus = (unpolled.or(minority.map(|vote| vote.stretch)).or(with(|order| order != Order::Written)))
        .or(vote.as_ref().map(|vote| vote.stretch))
        .unwrap_or(cycle.stretches[cycle.stretches.len() - 1]);

    let is_own_link = cycle.stretches.len() == 1 && matches!(focus.need, Need::Links { .. });
    let (message, help) = match (order(job, &focus), &vote) {
        (Order::Written, _) if is_own_link => own_link(describer, focus),
        (Order::Written, Some(vote)) => outvoted(describer, vote),
        (Order::Written, None) => written(describer, cycle, focus, like_ranks),
        (other, _) => unwritten(describer, focus, other),
    };
    let culprits = minority.map_or(like_ranks, |vote| &vote.alike);
    let mut finding =
        Finding::new(FindingKind::Deadlock, culprits, message, places(describer, job, cycle, focus), help);
    finding.cycle = cycle.waits(describer, machine);
    finding.places.extend(joining_group(describer, job, cycle));
    same_thread::reword(describer, cycle, &mut finding);
    finding.story.extend(unpolled.map(|Stretch { needed, blocked, .. }| {
        let (first, late) = (describer.call(blocked.at), describer.call(needed.at));
        format!(
            "rank {}'s {first} takes effect while its earlier {late} is still in the background",
            needed.at.rank
        )
    }));
    reliance::of_cycle(describer, machine, cycle, &mut finding);
    let rank = focus.needed.at.rank;
    finding.notes.extend(describer.membership(job.comm_at(rank, focus.blocked.port)));
    if focus.needed.port.comm != focus.blocked.port.comm {
        finding.notes.extend(describer.membership(job.comm_at(rank, focus.needed.port)));
    }
    let habit = |rank| culprit::habit(job, &focus, rank);
    let elsewhere: Vec<_> = like_ranks
        .iter()
        .copied()
        .filter(|&other| minority.is_some() && habit(other) == habit(rank))
        .collect();
    finding.also_on(&elsewhere)
}

/// An `abort` waits for a member that never ends the communicator, and whose process waits in turn.
fn kept_to_the_end(describer: CallDescriber<'_>, machine: &Machine<'_>, cycle: &Cycle) -> Option<Finding> {
    let is_exit = |end: End| machine.job.plan(end.at.rank).role(end.step) == Role::Exit;
    let mut pairs = cycle.stretches.iter().zip(cycle.stretches.iter().cycle().skip(1));
    let (aborter, keeper) = pairs.find(|(_, next)| is_exit(next.needed))?;
    let (abort, held, comm) =
        (aborter.blocked.at, keeper.blocked.at, describer.comm(aborter.blocked.port.comm));
    let message = format!(
        "rank {}'s {} waits for rank {}, which keeps `{comm}` until its process ends",
        abort.rank,
        describer.what(abort),
        held.rank
    );
    let places = vec![
        describer.place(abort, format!("rank {} waits here", abort.rank)),
        describer.place(held, format!("rank {} waits here, and so does not end", held.rank)),
    ];
    let verb = describer.action(abort).verb()?;
    let help =
        format!("{verb} `{comm}` on every member, and on rank {} before {}", held.rank, describer.call(held));
    let mut finding = Finding::new(FindingKind::Deadlock, &[held.rank], message, places, help);
    reliance::of_cycle(describer, machine, cycle, &mut finding);
    Some(finding)
}

fn order(job: &Job<'_>, stretch: &Stretch) -> Order {
    let Stretch { needed, blocked, need } = stretch;
    let plan = job.plan(needed.at.rank);
    let issuer = |end: &End| match plan.step(end.step).kind {
        StepKind::Kernel(kernel) => plan.launch(plan.kernel(kernel).launch).step,
        _ => end.step,
    };
    match issuer(needed).cmp(&issuer(blocked)) {
        Ordering::Less => Order::Unpolled,
        Ordering::Equal if needed.port.comm == blocked.port.comm || matches!(need, Need::Links { .. }) => {
            Order::Staged
        }
        Ordering::Equal => Order::Grouped,
        Ordering::Greater => Order::Written,
    }
}

fn unwritten(
    describer: CallDescriber<'_>,
    Stretch { needed, blocked, .. }: Stretch,
    order: Order,
) -> (String, String) {
    let (rank, first, second) = (needed.at.rank, describer.what(blocked.at), describer.what(needed.at));
    let (first_comm, second_comm) = (describer.comm(blocked.port.comm), describer.comm(needed.port.comm));
    match order {
        Order::Grouped => (
            format!(
                "rank {rank} groups {second} with {first}, and NCCL may launch `{first_comm}` before `{second_comm}`"
            ),
            format!(
                "on rank {rank}, make {} before the group, or group these calls alike on every rank",
                describer.call(needed.at)
            ),
        ),
        Order::Unpolled => (
            format!(
                "rank {rank} has not polled {second} when it calls {first}, so they can take effect in either order"
            ),
            format!("put `poll {second_comm}` before {}", describer.spot(blocked.at)),
        ),
        _ if describer.action(blocked.at).verb().is_some_and(Verb::is_one_sided) => (
            format!(
                "within one group of rank {rank}, {first} holds back {second}, since one-sided calls run first, and in order"
            ),
            format!(
                "on rank {rank}, move {} to after {}",
                describer.call(blocked.at),
                describer.call(needed.at)
            ),
        ),
        _ => (
            format!("within one group of rank {rank}, {first} holds back {second}"),
            format!(
                "on rank {rank}, move {} to after the group, or group these calls alike on every rank",
                describer.call(blocked.at)
            ),
        ),
    }
}

fn swap(describer: CallDescriber<'_>, who: &[WorldRank], Stretch { needed, blocked, .. }: Stretch) -> String {
    format!("on {}, issue {} before {}", ranks(who), describer.call(needed.at), describer.call(blocked.at))
}

/// Only the author knows which rank's order can change, so each different way is offered.
fn swaps(describer: CallDescriber<'_>, cycle: &Cycle, focus: Stretch) -> String {
    const MOST_WAYS: usize = 3;
    let is_message = |end: End| end.port.peer_offset().is_some();
    // Messages must keep their order among themselves, so it is the other call that moves.
    let in_the_way = |stretch: &&Stretch| !is_message(stretch.blocked) && is_message(stretch.needed);
    if let Some(Stretch { needed, blocked, .. }) = cycle.stretches.iter().find(in_the_way) {
        return format!(
            "on rank {}, move {} to after {}",
            needed.at.rank,
            describer.call(blocked.at),
            describer.call(needed.at)
        );
    }
    let mut ways = IndexMap::default();
    for stretch in std::iter::once(&focus).chain(&cycle.stretches) {
        ways.entry((describer.span(stretch.blocked.at), describer.span(stretch.needed.at)))
            .or_insert(*stretch);
    }
    let ways =
        ways.into_values().take(MOST_WAYS).map(|stretch| swap(describer, &[stretch.needed.at.rank], stretch));
    ways.collect::<Vec<_>>().join(";\nor ")
}

fn outvoted(describer: CallDescriber<'_>, vote: &OrderVote) -> (String, String) {
    let Stretch { needed, blocked, .. } = vote.stretch;
    let mut help = swap(describer, &vote.alike, vote.stretch);
    let they = match vote.their_habit {
        Some(Ordering::Greater) => format!("{} the reverse", ranks_do(&vote.unlike, "do")),
        Some(_) => {
            help = format!(
                "on {}, put {} and {} in one group",
                ranks(&vote.alike),
                describer.call(blocked.at),
                describer.call(needed.at)
            );
            format!("{} them, which leaves their order to NCCL", ranks_do(&vote.unlike, "group"))
        }
        None => format!("{} not", ranks_do(&vote.unlike, "do")),
    };
    (
        format!(
            "{} {} before {}, and {they}",
            ranks_do(&vote.alike, "issue"),
            describer.what(blocked.at),
            describer.what(needed.at)
        ),
        help,
    )
}

fn connect_beforehand(describer: CallDescriber<'_>, link: &Stretch) -> String {
    let comm = describer.comm(link.blocked.port.comm);
    format!(";\nor connect beforehand, with `all_to_all {comm} count=1` on all its members")
}

/// No order of the two helps, since the groups of other ranks tie them together.
fn own_link(describer: CallDescriber<'_>, stretch: Stretch) -> (String, String) {
    let (rank, first, second) = (stretch.needed.at.rank, stretch.blocked.at, stretch.needed.at);
    (
        format!(
            "rank {rank} makes {} and {} one after the other, but groups on other ranks connect them as one",
            describer.what(first),
            describer.what(second)
        ),
        format!(
            "on rank {rank}, put {} and {} in one `group {{ ... }}`",
            describer.call(first),
            describer.call(second)
        ) + &connect_beforehand(describer, &stretch),
    )
}

/// Where a first message waits for another call than its counterpart, the group that has that counterpart.
fn joining_group(describer: CallDescriber<'_>, job: &Job<'_>, cycle: &Cycle) -> Option<Place> {
    let mut pairs = cycle.stretches.iter().zip(cycle.stretches.iter().cycle().skip(1));
    pairs.find_map(|(Stretch { blocked, need, .. }, next)| {
        let peer = describer.peer(blocked.at.rank, &describer.transfer(blocked.at)?)?;
        let (step, op) = job.plan(peer).offer(blocked.port.opposite(), 0)?;
        let is_group = job.plan(peer).kernel(job.plan(peer).kernel_at(step)?).ops.len() > 1;
        (matches!(need, Need::Links { .. }) && next.needed.at.rank != peer && is_group).then(|| {
            describer.place(
                At::step(job, peer, step, op),
                format!("rank {peer} connects this with the rest of its group"),
            )
        })
    })
}

fn written(
    describer: CallDescriber<'_>,
    cycle: &Cycle,
    focus: Stretch,
    like_ranks: &[WorldRank],
) -> (String, String) {
    let Stretch { needed, blocked, .. } = focus;
    let all = |test: fn(PortKind, PortKind) -> bool| {
        cycle.stretches.iter().all(|s| test(s.blocked.port.kind, s.needed.port.kind))
    };
    let sends_first =
        all(|blocked, needed| matches!((blocked, needed), (PortKind::Send(_), PortKind::Recv(_))));
    let recvs_first =
        all(|blocked, needed| matches!((blocked, needed), (PortKind::Recv(_), PortKind::Send(_))));
    let mut help = swaps(describer, cycle, focus);
    if (sends_first || recvs_first) && needed.port.comm == blocked.port.comm {
        help += ";\nor put the send and the recv in one `group { ... }` on each rank";
    }
    if let Some(link) = cycle.stretches.iter().find(|stretch| matches!(stretch.need, Need::Links { .. })) {
        help += &connect_beforehand(describer, link);
    }
    let (first, second, who) = (describer.what(blocked.at), describer.what(needed.at), ranks(like_ranks));
    let message = match () {
        () if sends_first => format!("{who} each send before they receive, so all wait in a send"),
        () if recvs_first => format!("{who} each receive before they send, so all wait in a recv"),
        () => format!("{who} wait for each other: rank {}'s {first} holds up its {second}", needed.at.rank),
    };
    (message, help)
}

/// The two ends of each stretch, `focus` first, with all ranks that stand there.
fn places(describer: CallDescriber<'_>, job: &Job<'_>, cycle: &Cycle, focus: Stretch) -> Vec<Place> {
    let mut sites = IndexMap::default();
    for stretch in std::iter::once(&focus).chain(&cycle.stretches) {
        for (end, is_blocked) in [(stretch.blocked, true), (stretch.needed, false)] {
            sites.entry((describer.span(end.at), is_blocked)).or_insert(end);
        }
    }
    let place = |((_, is_blocked), end): ((_, bool), End)| {
        let mut who = cycle.crowd(describer, job, end, is_blocked).to_vec();
        who.dedup();
        let mut label = match is_blocked {
            true => format!("{} here", ranks_do(&who, "wait")),
            false => format!("{} cannot get to this", ranks(&who)),
        };
        // The loop variables that follow the label are one rank's.
        let ends = cycle.stretches.iter().map(|it| if is_blocked { it.blocked.at } else { it.needed.at });
        let mut peers = ends.filter(|&at| describer.span(at) == describer.span(end.at)).take(MOST_PLACES);
        if peers.any(|at| describer.location(at) != describer.location(end.at)) {
            label += &format!(", such as rank {}", end.at.rank);
        }
        describer.place(end.at, label)
    };
    sites.into_iter().take(MOST_PLACES).map(place).collect()
}
