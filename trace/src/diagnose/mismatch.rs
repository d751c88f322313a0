//! Matched calls that disagree. The minority is to blame. Where there is none, sibling groups or
//! earlier steps may show which call is the usual one.

use super::View;
use super::candidate::{Candidate, Doubt};
use super::divergence::shift;
use super::report::Kind;
use super::series::{Link, Slot};
use super::{hidden, tell};
use crate::job::{Entry, Job, NONE, Op};
use crate::words::{ranks, sorted};

/// Later mismatches of a group are most often the wake of its first.
const MOST_IN_A_GROUP: usize = 8;
const HELP: &str = "all members must make the same call, with the same count and dtype; look for what differs on these ranks";

pub(super) struct Mismatch {
    pub finding: Candidate,
    pub group: u32,
    pub place: Where,
}

pub(super) enum Where {
    /// From this collective on, nothing that happens in the group can be trusted.
    From(u64),
    /// The job went on.
    Passed,
    /// Two ranks, each with the position of its entry.
    Message([(u32, usize); 2]),
}

/// Members that made one call alike.
struct Side<'a> {
    entry: &'a Entry,
    ranks: Vec<u32>,
}

/// Whether a rank's earlier steps show that it should have made `usual`, where it made `odd`.
fn breaks_habit(job: &Job, rank: u32, odd: &Entry, usual: &Entry) -> bool {
    let rank = job.rank(rank);
    let Some(seat) = rank.seat(odd.group) else { return false };
    let earlier: Vec<_> = seat
        .collectives
        .iter()
        .map(|&at| &rank.entries[at as usize])
        .take_while(|entry| entry.seq < odd.seq)
        .collect();
    let same = |a: &Entry, b: &Entry| (a.site, a.call) == (b.site, b.call);
    let Some(last) = earlier.last() else { return false };
    let precedents: Vec<_> = (0..earlier.len() - 1).filter(|&k| same(earlier[k], last)).collect();
    // A call of another kind may be the rightful end of a loop, unless it is the loop's next call.
    let is_same_line = odd.site == usual.site && job.call(odd).op == job.call(usual).op;
    let is_skip = precedents.iter().all(|&k| earlier.get(k + 2).is_some_and(|next| same(next, odd)));
    precedents.len() >= 2
        && precedents.iter().all(|&k| same(earlier[k + 1], usual))
        && (is_same_line || is_skip)
}

/// Where all sides make one kind of call from one line: the arguments that this line has had at all
/// other times, in this group and in like groups, if it has never had others.
fn call_of_the_line(view: &View<'_>, group: u32, sides: &[Side<'_>]) -> Option<u32> {
    const LEAST_TIMES: usize = 3;
    let (job, first) = (view.job, sides[0].entry);
    let is_of_line = |entry: &Entry| entry.site == first.site && job.call(entry).op == job.call(first).op;
    if first.site == NONE || !sides.iter().all(|side| is_of_line(side.entry)) {
        return None;
    }
    let siblings = view.siblings.of(group);
    let seats = siblings.iter().chain([&group]).flat_map(|&like| job.seats(like));
    let entries =
        seats.flat_map(|(_, rank, seat)| seat.collectives.iter().map(|&at| &rank.entries[at as usize]));
    let mut others =
        entries.filter(|entry| is_of_line(entry) && (entry.group, entry.seq) != (group, first.seq));
    let usual = others.clone().nth(LEAST_TIMES - 1)?.call;
    others.all(|entry| entry.call == usual).then_some(usual)
}

/// The side that is right, if one stands out.
fn rightful(view: &View<'_>, group: u32, sides: &[Side<'_>], unseen: usize) -> Option<usize> {
    let job = view.job;
    // Were the unseen members to make it a tie, the smaller side would still be at fault.
    if sides[0].ranks.len() >= sides[1].ranks.len() + unseen.max(1) {
        return Some(0);
    }
    let seq = sides[0].entry.seq;
    let siblings = view.siblings.of(group);
    let slots: Vec<_> = siblings
        .iter()
        .filter_map(|&other| view.series[other as usize].slot(seq))
        .filter(|slot| !slot.calls_differ)
        .collect();
    let only = |is_right: &dyn Fn(&Side<'_>) -> bool| {
        let mut right = (0..sides.len()).filter(|&k| is_right(&sides[k]));
        right.next().filter(|_| right.next().is_none())
    };
    only(&|side| {
        !slots.is_empty()
            && slots.iter().all(|slot| job.calls[slot.call as usize].agrees(job.call(side.entry)))
    })
    .or_else(|| {
        only(&|side| {
            let mut others = sides.iter().filter(|other| other.ranks[0] != side.ranks[0]);
            sides.len() <= 8 && others.all(|other| breaks_habit(job, other.ranks[0], other.entry, side.entry))
        })
    })
    .or_else(|| {
        let usual = call_of_the_line(view, group, sides)?;
        only(&|side| side.entry.call == usual)
    })
}

fn disagreement(view: &View<'_>, group: u32, seq: u64, blamed: &[u32]) -> Option<Candidate> {
    let job = view.job;
    let mut sides = collcheck_sim::IndexMap::<_, Side<'_>>::default();
    for (id, rank, _) in job.seats(group).filter(|(id, ..)| blamed.binary_search(id).is_err()) {
        let Some(entry) = rank.entry(group, seq).filter(|entry| job.call(entry).op != Op::Lost) else {
            continue;
        };
        let call = job.call(entry);
        let known = sides.values().take(8).position(|side| job.call(side.entry).agrees(call));
        let key = (&call.name, &call.parts, call.root, call.reduction);
        let at = known
            .or(sides.get_index_of(&key))
            .unwrap_or_else(|| sides.insert_full(key, Side { entry, ranks: Vec::new() }).0);
        sides[at].ranks.push(id);
    }
    let mut sides: Vec<_> = sides.into_values().collect();
    if sides.len() < 2 {
        return None;
    }
    sides.sort_by_key(|side| std::cmp::Reverse(side.ranks.len()));
    let size = job.group(group).size.unwrap_or(0).max(job.group(group).members.len());
    let unseen = size - blamed.len() - sides.iter().map(|side| side.ranks.len()).sum::<usize>();
    let right = rightful(
        view,
        group,
        &sides,
        unseen + if job.group(group).open && job.group(group).size.is_none() { view.absent.len() } else { 0 },
    );
    let usual = sides.remove(right.unwrap_or(0));
    let (odd, culprits) = (&sides[0], sorted(sides.iter().flat_map(|side| side.ranks.clone())));
    let message = format!(
        "call {} on {} is {} on {}, but {} on {}",
        tell::number(job, group, seq),
        tell::group(job, group),
        job.call(odd.entry).in_full(),
        ranks(&odd.ranks),
        job.call(usual.entry).in_full(),
        ranks(&usual.ranks)
    );
    let mut finding =
        Candidate::new(Kind::Mismatch, &culprits, message, HELP).at(job, odd.entry, ranks(&odd.ranks));
    if usual.entry.site != odd.entry.site {
        finding = finding.at(job, usual.entry, ranks(&usual.ranks));
    }
    for side in sides.iter().skip(1).take(3) {
        finding = finding.note(format!("on {} it is {}", ranks(&side.ranks), job.call(side.entry).in_full()));
    }
    finding.doubts.extend(hidden::miscount(job, odd.entry, &usual.ranks));
    if right.is_none() {
        let why = if unseen > 0 {
            "too few members' calls are known to show a minority"
        } else {
            "neither side is a minority"
        };
        return Some(finding.suspecting(&usual.ranks).doubt(Doubt::Tie, why).on(job, group));
    }
    if usual.ranks.len() <= odd.ranks.len() {
        finding = finding.note(format!(
            "the call of {} is the one that like groups, or earlier steps, make here",
            ranks(&usual.ranks)
        ));
    }
    if let Some(shift) = shift(job, group, odd.ranks[0], usual.ranks[0]) {
        finding.help = format!(
            "it seems that {} skipped {}; look for a condition that depends on the rank or its data",
            ranks(&odd.ranks),
            tell::text(job, shift.theirs)
        );
        finding = finding.diverging(job, &shift, &odd.ranks, &usual.ranks);
    } else if let Some(shift) = shift(job, group, usual.ranks[0], odd.ranks[0]) {
        finding.help = format!(
            "it seems that {} alone made {}; look for a condition that depends on the rank or its data",
            ranks(&odd.ranks),
            tell::text(job, shift.theirs)
        );
        finding = finding.diverging(job, &shift, &usual.ranks, &odd.ranks);
    }
    Some(finding.on(job, group))
}

/// Faults that show only when all members' calls are put together.
fn imbalance(job: &Job, group: u32, slot: &Slot) -> Option<Candidate> {
    let (each, call) = (job.group(group), &job.calls[slot.call as usize]);
    let holders = || job.seats(group).filter_map(|(id, rank, _)| Some((id, rank.entry(group, slot.seq)?)));
    let is_whole = slot.holders as usize == each.members.len()
        && (!each.open || each.size == Some(each.members.len()) || each.members.len() == job.ranks.len());
    let (message, help, suspects, why) = if slot.roots > 1 {
        let roots: Vec<_> =
            holders().filter(|(_, entry)| job.call(entry).is_root == Some(true)).map(|(id, _)| id).collect();
        (
            format!("has several roots: {}", ranks(&roots)),
            "all members must name the same root",
            roots,
            "the root that the other members named is not recorded",
        )
    } else if is_whole && slot.balance != 0 && holders().all(|(_, entry)| job.call(entry).totals.is_some()) {
        let totals = || holders().filter_map(|(id, entry)| Some((id, job.call(entry).totals?)));
        let (sent, received) = totals()
            .fold((0, 0), |(a, b), (_, (sent, received))| (a + u128::from(sent), b + u128::from(received)));
        let uneven: Vec<_> =
            totals().filter(|(_, (sent, received))| sent != received).map(|(id, _)| id).collect();
        let message = format!("sends {sent} elements in all, but its members expect {received}");
        let help = "what rank a sends to rank b must be what b expects from a; compare the split sizes";
        (
            message,
            help,
            if uneven.len() == 1 { uneven } else { Vec::new() },
            "split sizes are not recorded, so the pair that disagrees is unknown",
        )
    } else if is_whole
        && slot.roots == 0
        && call.is_root.is_some()
        && holders().all(|(_, entry)| job.call(entry).is_root.is_some())
    {
        (
            "has no root".to_owned(),
            "all members must name the same root",
            Vec::new(),
            "the roots that the members named are not recorded",
        )
    } else {
        return None;
    };
    let (_, entry) = holders().next()?;
    let finding = Candidate::new(Kind::Mismatch, &[], format!("{} {message}", tell::what(job, entry)), help)
        .suspecting(&suspects);
    let odd = (slot.balance != 0 && !suspects.is_empty())
        .then(|| format!("only {} sends more or less than it receives", ranks(&suspects)));
    Some(finding.at(job, entry, "the call").note(odd).doubt(Doubt::Tie, why).on(job, group))
}

fn of_group(view: &View<'_>, group: u32, found: &mut Vec<Mismatch>) {
    let (job, series) = (view.job, &view.series[group as usize]);
    let (mut blamed, start) = (Vec::new(), found.len());
    let is_odd = |slot: &&Slot| {
        slot.calls_differ
            || slot.balance != 0
            || (slot.roots != 1 && job.calls[slot.call as usize].is_root.is_some())
    };
    let is_isolated = series.0.iter().filter(|slot| slot.calls_differ).count() <= 1;
    for slot in series.0.iter().filter(is_odd) {
        let finding = match slot.calls_differ {
            true => disagreement(view, group, slot.seq, &blamed),
            false => imbalance(job, group, slot).filter(|_| blamed.is_empty()),
        };
        let Some(finding) = finding else { continue };
        // Without its first culprits, a group's vote means little unless it is a clear one.
        let is_tie = finding.has(Doubt::Tie);
        if is_tie && !blamed.is_empty() {
            break;
        }
        let went_on = job.seats(group).all(|(_, rank, seat)| !rank.is_present() || seat.finished > slot.seq);
        let is_last = is_tie || found.len() - start + 1 == MOST_IN_A_GROUP;
        blamed = sorted(blamed.iter().chain(&finding.accused).copied());
        found.push(Mismatch {
            finding,
            group,
            place: if went_on && is_isolated { Where::Passed } else { Where::From(slot.seq) },
        });
        if is_last {
            break;
        }
    }
}

fn of_link(job: &Job, (group, from, to): (u32, u32, u32), link: &Link) -> Option<Mismatch> {
    let (sender, receiver) = (job.rank(from), job.rank(to));
    let pairs = link.sends.iter().zip(&link.recvs).map(|(&send, &recv)| (send as usize, recv as usize));
    // Without whole histories, two messages surely match only if each is all that its rank waits in.
    let is_sole = |rank: &crate::job::Rank, at: usize| {
        !rank.busy_unseen && rank.launch(at).len() == 1 && rank.entries[..at].iter().all(Entry::is_finished)
    };
    let mut pairs =
        pairs.take_while(|&(send, recv)| link.is_exact || (is_sole(sender, send) && is_sole(receiver, recv)));
    let (s, r) = pairs
        .find(|&(s, r)| !job.call(&sender.entries[s]).carries_the_same(job.call(&receiver.entries[r])))?;
    let (send, recv) = (&sender.entries[s], &receiver.entries[r]);
    let is_usual = |entries: &[Entry], now: &Entry| {
        let like = || {
            entries.iter().filter(|entry| {
                (entry.group, entry.peer) == (group, now.peer) && job.call(entry).op == job.call(now).op
            })
        };
        like().count() >= 2 && like().all(|entry| entry.call == now.call)
    };
    let message = format!(
        "rank {from} sends {} to rank {to} on {}, which expects {}",
        job.call(send).arguments(),
        tell::group(job, group),
        job.call(recv).arguments()
    );
    let help = "a send and its recv must have the same count and dtype; messages between two ranks match in order, whatever their tags";
    let finding = |culprits: &[u32]| {
        let finding = Candidate::new(Kind::Mismatch, culprits, message.clone(), help);
        finding.at(job, send, format!("rank {from}'s send")).at(job, recv, format!("rank {to}'s recv"))
    };
    let finding = match (is_usual(&sender.entries[..s], send), is_usual(&receiver.entries[..r], recv)) {
        (a, b) if a == b => finding(&[from, to]).doubt(Doubt::Tie, "neither side is a minority"),
        (sender_is_usual, _) => {
            let odd = [if sender_is_usual { to } else { from }];
            finding(&odd).note(format!("{} departs from all earlier messages between the two", ranks(&odd)))
        }
    };
    let may_be_shifted = [sender, receiver].iter().any(|rank| rank.hides.lines || rank.hides.start);
    let finding = finding.doubt_if(may_be_shifted, Doubt::Miscounted, hidden::LOST_LINE);
    Some(Mismatch { finding: finding.on(job, group), group, place: Where::Message([(from, s), (to, r)]) })
}

pub(super) fn find(view: &View<'_>) -> Vec<Mismatch> {
    let mut found = Vec::new();
    (0..view.job.groups.len() as u32).for_each(|group| of_group(view, group, &mut found));
    found.extend(view.links.0.iter().filter_map(|(&key, link)| of_link(view.job, key, link)));
    found
}
