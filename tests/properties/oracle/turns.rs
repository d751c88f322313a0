//! The order in which a shared thread makes its ranks' calls (docs/reference/model.md, "Threads").

use crate::small::{Call, Rank, Small};

use super::steps::{Act, Step};

/// Steps that are made at once, each as a rank and an index.
pub type Turn = Vec<(Rank, usize)>;

/// For each shared thread its turns, each of which follows all before it.
pub fn of(small: &Small, steps: &[Vec<Step>]) -> Vec<Vec<Turn>> {
    let apart =
        |turns: Vec<Turn>| turns.into_iter().flat_map(|turn| by_communicator(small, steps, turn)).collect();
    as_written(small, steps, false).into_iter().map(apart).collect()
}

/// Stream work holds nobody. If it is wanted, it joins the turn of the thread's next other call.
pub fn as_written(small: &Small, steps: &[Vec<Step>], with_stream_work: bool) -> Vec<Vec<Turn>> {
    let Some(shared) = &small.shared else { return Vec::new() };
    let mut colours: Vec<i64> = shared.colours.iter().copied().filter(|&colour| colour >= 0).collect();
    colours.sort_unstable();
    colours.dedup();
    let thread = |colour| {
        // Each call, with its statement, its position and its rank.
        let mut calls: Vec<(usize, usize, Rank, Option<&Call>)> = Vec::new();
        for (statement, (position, ranks)) in small.statements().into_iter().enumerate() {
            let call = &small.programs[ranks[0]][position];
            let is_group = matches!(call, Call::Group(_));
            // Every rank goes through a group, if only to find it empty.
            for rank in (0..small.ranks()).filter(|&rank| shared.colours[rank] == colour) {
                let own = ranks.contains(&rank).then_some(call);
                calls.extend((is_group || own.is_some()).then_some((statement, position, rank, own)));
            }
        }
        let is_looped = |position: usize| shared.each_device.contains(&position);
        for run in calls.chunk_by_mut(|a, b| is_looped(a.1) && is_looped(b.1)) {
            run.sort_by_key(|&(_, _, rank, _)| rank);
        }

        let mut turns: Vec<Turn> = Vec::new();
        let (mut first, mut stream_work) = (0, Vec::new());
        let mut ranks = Vec::new();
        for (index, &(statement, position, rank, call)) in calls.iter().enumerate() {
            let own = (0..steps[rank].len())
                .filter(|&at| call.is_some() && steps[rank][at].position == position)
                .map(|at| (rank, at));
            if matches!(
                call,
                Some(Call::Compute { .. } | Call::Copy { .. } | Call::Record(..) | Call::Wait(..))
            ) {
                stream_work.extend(own.filter(|_| with_stream_work));
                continue;
            }
            let goes_along = match call {
                None | Some(Call::Group(_)) => statement == calls[first].0 && !is_looped(position),
                Some(Call::HostBarrier(_) | Call::Destroy(_)) => call == calls[first].3,
                _ => false,
            };
            if turns.is_empty() || !goes_along || ranks.contains(&rank) {
                first = index;
                ranks.clear();
                turns.push(Vec::new());
            }
            ranks.push(rank);
            turns.last_mut().expect("one has begun").extend(stream_work.drain(..).chain(own));
        }
        turns.push(stream_work);
        turns
    };
    colours.into_iter().map(thread).collect()
}

/// Each communicator of a name is destroyed in a turn of its own, when the thread comes to the last of its ranks.
fn by_communicator(small: &Small, steps: &[Vec<Step>], turn: Turn) -> Vec<Turn> {
    let first = turn.first().map(|&(rank, at)| &steps[rank][at].act);
    let Some(&Act::Plain(Call::Destroy(name))) = first else { return vec![turn] };
    let last_mate = |&(rank, _): &(Rank, usize)| {
        turn.iter().rposition(|&(other, _)| small.members(name, other) == small.members(name, rank))
    };
    let of = |last| turn.iter().copied().filter(|step| last_mate(step) == Some(last)).collect();
    (0..turn.len()).map(of).collect()
}
