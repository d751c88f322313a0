//! Which rank of a cycle is out of step with the rest of its communicators.

use std::cmp::Ordering;

use collcheck_sim::WorldRank;
use collcheck_sim::plan::Job;

use super::cycle::{Cycle, End, Stretch};

/// Each vote looks at whole communicators, so a very long cycle is not polled throughout.
const MOST_POLLS: usize = 16;

/// How the members of a stretch's two communicators order its two calls.
pub(super) struct OrderVote {
    pub stretch: Stretch,
    /// Those that order or group them as the stretch's rank does.
    pub alike: Vec<WorldRank>,
    pub unlike: Vec<WorldRank>,
    /// Their habit, if they all have the same.
    pub their_habit: Option<Ordering>,
}

impl OrderVote {
    pub fn is_minority(&self) -> bool {
        self.alike.len() < self.unlike.len()
    }
}

/// The vote in which the cycle's rank is most outnumbered. Messages have no counterpart on third
/// ranks to compare with, so only collectives and meetings are polled.
pub(super) fn most_outnumbered(job: &Job<'_>, cycle: &Cycle) -> Option<OrderVote> {
    let is_shared = |end: End| end.port.peer_offset().is_none();
    let stretches =
        cycle.stretches.iter().filter(|stretch| is_shared(stretch.needed) && is_shared(stretch.blocked));
    let polls =
        stretches.take(MOST_POLLS).map(|&stretch| vote(job, stretch)).filter(|vote| !vote.unlike.is_empty());
    // Of equals, prefer the higher rank: rank 0's order is the one that people take as given.
    polls.max_by_key(|vote| (vote.unlike.len() as i64 - vote.alike.len() as i64, vote.stretch.needed.at.rank))
}

/// Whether `rank` issues its counterpart of the blocked call before, with or after that of the
/// needed one. `None` if it lacks either.
pub(super) fn habit(job: &Job<'_>, stretch: &Stretch, rank: WorldRank) -> Option<Ordering> {
    let plan = job.plan(rank);
    let issuer = |end: End| {
        plan.offer(end.port, end.index).map(|(step, op)| op.map_or(step, |op| plan.launch_of(op).step))
    };
    Some(issuer(stretch.blocked)?.cmp(&issuer(stretch.needed)?))
}

fn vote(job: &Job<'_>, stretch: Stretch) -> OrderVote {
    let own = stretch.needed.at.rank;
    let habit = |rank| habit(job, &stretch, rank);
    let members = |end: End| job.program.comms.members(job.comm_at(own, end.port));
    let mut voters = [members(stretch.blocked), members(stretch.needed)].concat();
    voters.sort_unstable();
    voters.dedup();
    voters.retain(|&rank| habit(rank).is_some());
    let own_habit = habit(own);
    let (alike, unlike): (_, Vec<_>) = voters.into_iter().partition(|&rank| habit(rank) == own_habit);
    let their_habit = unlike
        .first()
        .and_then(|&rank| habit(rank))
        .filter(|&first| unlike.iter().all(|&rank| habit(rank) == Some(first)));
    OrderVote { stretch, alike, unlike, their_habit }
}
