//! The order in which a shared thread makes its ranks' calls (docs/model.md, "Threads").

use crate::small::{Call, Rank, Small};

use super::steps::Step;

/// Steps that are made at once, each as a rank and an index.
pub type Turn = Vec<(Rank, usize)>;

/// For each shared thread its turns, each of which follows all before it.
pub fn of(small: &Small, steps: &[Vec<Step>]) -> Vec<Vec<Turn>> {
    let Some(shared) = &small.shared else { return Vec::new() };
    let mut colours: Vec<i64> = shared.colours.iter().copied().filter(|&colour| colour >= 0).collect();
    colours.sort_unstable();
    colours.dedup();
    let thread = |colour| {
        // Each is a position in the programs, and the ranks that go at once.
        let mut turns: Vec<(usize, Vec<Rank>)> = Vec::new();
        for (position, mut ranks) in small.statements() {
            ranks.retain(|&rank| shared.colours[rank] == colour);
            while let Some(&first) = ranks.first() {
                let goes_too = |rank: &mut Rank| match small.programs[first][position] {
                    _ if *rank == first => true,
                    _ if shared.each_device.contains(&position) => false,
                    Call::Group(_) => true,
                    Call::HostBarrier(name) | Call::Finalize(name) | Call::Destroy(name) => {
                        small.members(name, first).is_some_and(|members| members.contains(rank))
                    }
                    _ => false,
                };
                turns.push((position, ranks.extract_if(.., goes_too).collect()));
            }
        }
        let is_looped = |(position, _): &(usize, Vec<Rank>)| shared.each_device.contains(position);
        for run in turns.chunk_by_mut(|a, b| is_looped(a) && is_looped(b)) {
            run.sort_by_key(|(_, ranks)| ranks[0]);
        }
        let resolve = |(position, ranks): (usize, Vec<Rank>)| {
            let all = ranks.into_iter().flat_map(|rank| (0..steps[rank].len()).map(move |at| (rank, at)));
            all.filter(|&(rank, at)| steps[rank][at].position == position).collect()
        };
        turns.into_iter().map(resolve).collect()
    };
    colours.into_iter().map(thread).collect()
}
