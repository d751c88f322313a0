//! In which order ranks issue two collectives; and a replay of all collectives in their order of
//! issue, which gets stuck just where ranks disagree.

use super::candidate::Candidate;
use super::report::Kind;
use super::series::Series;
use super::{View, tell};
use crate::job::{Entry, Job, Rank, Seat};
use crate::words::{agree, ranks};

/// A group, and a collective's number in it.
pub(crate) type Collective = (u32, u64);

pub(super) struct Votes {
    /// The ranks that issue the first of the two first, on its own group or on a sibling.
    pub first: Vec<u32>,
    pub second: Vec<u32>,
    /// Members of both groups whose order is not known.
    pub unknown: usize,
    /// Some rank did not vote that may be in a sibling of which its ring has nothing.
    pub has_abstention: bool,
}

fn position(rank: &Rank, (group, seq): Collective) -> Option<i64> {
    let seat = rank.seat(group)?;
    match rank.find(group, seq) {
        Some(at) => Some(at as i64),
        None if seat.least >= seq => Some(-1),
        None => (seat.most < seq).then_some(i64::MAX),
    }
}

pub(super) fn votes(view: &View<'_>, a: &Entry, b: &Entry) -> Votes {
    let job = view.job;
    let mut votes = Votes { first: Vec::new(), second: Vec::new(), unknown: 0, has_abstention: false };
    for (id, rank) in job.all_ranks() {
        let own = |entry: &Entry| {
            if rank.seat(entry.group).is_some() {
                return Some((entry.group, entry.seq));
            }
            // A sibling speaks only if it has the same call under that number.
            let group = view.siblings.held_by(entry.group, id)?;
            let is_same = rank
                .entry(group, entry.seq)
                .is_none_or(|like| job.call(like).agrees(job.call(entry)) && like.site == entry.site);
            is_same.then_some((group, entry.seq))
        };
        let Some((x, y)) = own(a).zip(own(b)).filter(|(x, y)| x.0 != y.0) else {
            let may_be_sibling = |seat: &Seat| {
                let is_like = |entry: &Entry| {
                    let (group, other) = (job.group(entry.group), job.group(seat.group));
                    rank.seat(entry.group).is_none()
                        && (&group.desc, group.members.len()) == (&other.desc, other.members.len())
                };
                seat.collectives.is_empty() && (is_like(a) || is_like(b))
            };
            votes.has_abstention |= !rank.whole && rank.seats.iter().any(may_be_sibling);
            continue;
        };
        match position(rank, x).zip(position(rank, y)) {
            Some((p, q)) if p < q => votes.first.push(id),
            Some((p, q)) if p > q => votes.second.push(id),
            _ => votes.unknown += usize::from((x.0, y.0) == (a.group, b.group)),
        }
    }
    votes
}

/// Such as "rank 3 issues A before B, and ranks 0-2 do the reverse".
pub(super) fn sentence(job: &Job, (few, early): (&[u32], &Entry), (many, late): (&[u32], &Entry)) -> String {
    let (early, late) = (tell::what(job, early), tell::what(job, late));
    format!(
        "{} {} {early} before {late}, and {} {} the reverse",
        ranks(few),
        agree(few, "issues", "issue"),
        ranks(many),
        agree(many, "does", "do")
    )
}

pub(crate) struct Replay {
    /// Every collective, in an order that fits all ranks' as far as one can.
    pub order: Vec<Collective>,
    /// The first few cycles. Each is ranks with the positions of the entries that they are held in.
    pub cycles: Vec<Vec<(u32, usize)>>,
}

pub(crate) fn replay(job: &Job, series: &[Series]) -> Replay {
    const MOST_CYCLES: usize = 16;
    let mut replay = Replay { order: Vec::new(), cycles: Vec::new() };
    // For each collective, the holders that are yet to come; and then those that wait in it.
    let mut lacking: Vec<Vec<u32>> =
        series.iter().map(|series| series.0.iter().map(|slot| slot.holders).collect()).collect();
    let mut waiting = collcheck_sim::IndexMap::<Collective, Vec<u32>>::default();
    let mut cursors = vec![0; job.ranks.len()];
    let mut ready: Vec<_> = (0..job.ranks.len() as u32).rev().collect();
    let held_in = |cursors: &[usize], id: u32| {
        job.rank(id).entries.get(cursors[id as usize]).map(|entry| (entry.group, entry.seq))
    };
    loop {
        let released = if let Some(id) = ready.pop() {
            let Some(entry) = job.rank(id).entries.get(cursors[id as usize]) else { continue };
            let slot =
                series[entry.group as usize].position(entry.seq).filter(|_| !job.call(entry).op.is_message());
            let Some(lacking) =
                slot.map(|slot| &mut lacking[entry.group as usize][slot]).filter(|lacking| **lacking > 0)
            else {
                cursors[id as usize] += 1;
                ready.push(id);
                continue;
            };
            *lacking -= 1;
            waiting.entry((entry.group, entry.seq)).or_default().push(id);
            if *lacking > 0 {
                continue;
            }
            (entry.group, entry.seq)
        } else if let Some((&start, _)) = waiting.first() {
            let (mut path, mut at) = (collcheck_sim::IndexMap::default(), start);
            while replay.cycles.len() < MOST_CYCLES && !path.contains_key(&at) {
                let is_late = |&(id, rank, _): &(u32, &Rank, _)| {
                    rank.find(at.0, at.1).is_some_and(|own| own > cursors[id as usize])
                };
                let Some((late, next)) =
                    job.seats(at.0).find(is_late).and_then(|(id, ..)| Some((id, held_in(&cursors, id)?)))
                else {
                    break;
                };
                path.insert(at, (late, cursors[late as usize]));
                at = next;
            }
            replay
                .cycles
                .extend(path.get_index_of(&at).map(|start| path.values().skip(start).copied().collect()));
            if let Some(slot) = series[at.0 as usize].position(at.1) {
                lacking[at.0 as usize][slot] = 0;
            }
            at
        } else {
            return replay;
        };
        replay.order.push(released);
        for id in waiting.swap_remove(&released).unwrap_or_default() {
            cursors[id as usize] += 1;
            ready.push(id);
        }
    }
}

/// A warning of collectives that finished although ranks issued them in different orders.
pub(super) fn inversion(view: &View<'_>) -> Option<Candidate> {
    let job = view.job;
    if job.groups.len() < 2 {
        return None;
    }
    let entry = |&(id, at): &(u32, usize)| &job.rank(id).entries[at];
    let cycles = replay(job, view.series).cycles;
    let cycle =
        cycles.iter().find(|cycle| cycle.len() > 1 && cycle.iter().all(|step| entry(step).is_finished()))?;
    let (a, b) = (entry(&cycle[0]), entry(&cycle[1]));
    let help = "on NCCL this hangs unless the calls run side by side, which it does not promise; issue them in one order on all ranks";
    let mut finding = if cycle.len() == 2 {
        let Votes { first, second, .. } = votes(view, a, b);
        let (x, y) = ((&first[..], a), (&second[..], b));
        let (few, many) =
            if (first.len(), second.first()) < (second.len(), first.first()) { (x, y) } else { (y, x) };
        Candidate::new(Kind::OrderInversion, &[], sentence(job, few, many), help).at(
            job,
            few.1,
            format!("the first on {}", ranks(few.0)),
        )
    } else {
        let who: Vec<_> = cycle.iter().map(|&(id, _)| id).collect();
        let message = format!(
            "{} issue {} collectives in orders that form a cycle, among them {}",
            ranks(&who),
            cycle.len(),
            tell::what(job, a)
        );
        Candidate::new(Kind::OrderInversion, &[], message, help).at(job, a, format!("rank {}", cycle[0].0))
    };
    for step in cycle.iter().take(3) {
        finding = finding.on(job, entry(step).group);
    }
    Some(finding.note(job.shows.completion.then(|| "the calls finished this time".to_owned())))
}
