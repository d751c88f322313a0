//! Patterns with random parameters, for `gen` and `diff`.

use collcheck_generate::Mix;
use collcheck_sim::run::Seeded;

use super::{Fault, Kind, Pattern};

/// No part has more elements than this. The other random schedules try the large counts.
const MOST_ELEMENTS: u64 = 40;

pub(crate) struct RandomPattern {
    pub kind: Kind,
    pub fault: Option<Fault>,
    pub pattern: Pattern,
}

/// One of `kinds` for `percent` seeds in 100. It keeps to the ranks, dtypes, largest count and
/// share of faults in `mix`.
pub(crate) fn pattern(seed: u64, mix: &Mix, kinds: &[Kind], percent: u8) -> Option<RandomPattern> {
    // Apart from the choices that the same seed makes in the generator.
    let mut dice = Seeded::new(seed ^ u64::from_be_bytes(*b"patterns"));
    if dice.below(100) >= percent.into() {
        return None;
    }
    let kind = *kinds.get(dice.below(kinds.len()))?;
    let ranks = mix.ranks.start() + dice.below(mix.ranks.clone().count()) as u32;
    let dtype = *mix.dtypes.iter().nth(dice.below(mix.dtypes.len()))?;
    let fault = kind.faults()[dice.below(kind.faults().len())];
    let fault = (dice.below(100) < mix.fault_percent.into()).then_some(fault);
    let culprit = dice.below(ranks as usize) as u32;
    let pattern =
        sized(&mut dice, kind, ranks, mix.max_count.min(MOST_ELEMENTS)).dtype(dtype).culprit(culprit);
    Some(RandomPattern { kind, fault, pattern: fault.into_iter().fold(pattern, Pattern::fault) })
}

/// No call has a count above `most`, if the grid leaves room for that.
fn sized(dice: &mut Seeded, kind: Kind, ranks: u32, most: u64) -> Pattern {
    let up_to = |dice: &mut Seeded, most: u64| 1 + dice.below(most as usize) as u64;
    let sizes = |dice: &mut Seeded, len: u32, most: u64| -> Vec<u64> {
        (0..len).map(|_| if dice.below(5) == 0 { 0 } else { up_to(dice, most) }).collect()
    };
    let matrix = |dice: &mut Seeded| Vec::from_iter((0..ranks).map(|_| sizes(dice, ranks, most)));
    let divisor = |dice: &mut Seeded, of: u32| {
        let all = Vec::from_iter((1..=of).filter(|&k| of.is_multiple_of(k)));
        // The ends make groups of one member, which exchange nothing.
        let inner = if all.len() > 2 && dice.below(4) > 0 { &all[1..all.len() - 1] } else { &all[..] };
        inner[dice.below(inner.len())]
    };
    match kind {
        Kind::PaddedAllToAll => {
            let counts = matrix(dice);
            let largest = counts.iter().flatten().copied().max().unwrap_or(0);
            Pattern::padded_all_to_all(&counts, most.min(largest + dice.below(3) as u64))
        }
        Kind::UnevenAllGather if dice.below(4) == 0 => {
            Pattern::uneven_all_gather(&vec![up_to(dice, most); ranks as usize])
        }
        Kind::UnevenAllGather => Pattern::uneven_all_gather(&sizes(dice, ranks, most)),
        Kind::BucketedAllReduce => {
            let tensors = up_to(dice, 9) as u32;
            Pattern::bucketed_all_reduce(ranks, &sizes(dice, tensors, most.div_ceil(2)), up_to(dice, most))
        }
        Kind::GridGroups => {
            let per_node = divisor(dice, ranks);
            let nodes = if dice.below(2) == 0 { ranks / per_node } else { divisor(dice, ranks / per_node) };
            Pattern::grid_groups(
                ranks / per_node / nodes,
                nodes,
                per_node,
                up_to(dice, (most / u64::from(nodes)).max(1)),
            )
        }
        Kind::NonblockingGroupEnd => Pattern::nonblocking_group_end(&sizes(dice, ranks, most), &matrix(dice)),
    }
}
