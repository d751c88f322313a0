//! Sorts ranks by the calls that they make at one port. Two ranks with equally many calls may have
//! skipped different ones, and then each needs a finding of its own.

use collcheck_sim::plan::{Job, Port};
use collcheck_sim::{IndexMap, WorldRank};

use crate::align::Track;
use crate::phrase::{At, CallDescriber, ranks, ranks_do};

/// Each comparison walks one rank again, so only this many steps are spent on them.
const EFFORT: usize = 1 << 21;
const MOST_NOTES: usize = 3;

/// Those who make one call at a port, and those who lack it.
pub(crate) struct Sides {
    pub makers: Vec<WorldRank>,
    pub lackers: Vec<WorldRank>,
    /// About the culprits whose odd call is another.
    pub notes: Vec<String>,
}

impl Sides {
    /// Of the side at fault, keeps the ranks whose odd call is that of its first.
    pub fn new(
        describer: CallDescriber<'_>,
        job: &Job<'_>,
        port: Port,
        [makers, lackers]: [&[WorldRank]; 2],
        culprits: &[WorldRank],
    ) -> Self {
        let mut sides = Self { makers: makers.to_vec(), lackers: lackers.to_vec(), notes: Vec::new() };
        let skip = culprits.contains(&lackers[0]);
        let (odd, other) =
            if skip { (&mut sides.lackers, makers[0]) } else { (&mut sides.makers, lackers[0]) };
        if odd.len() == 1 {
            return sides;
        }
        let theirs = Track::new(describer, job, other, port);
        let odd_call = |rank| {
            let own = Track::new(describer, job, rank, port);
            let (longer, shorter) = if skip { (&theirs, &own) } else { (&own, &theirs) };
            longer.surplus_over(shorter).map(|surplus| (surplus.index, longer.at(surplus.index)))
        };
        let Some((first, _)) = odd_call(odd[0]) else { return sides };
        let (seen, unseen) = odd.split_at((EFFORT / job.plan(odd[0]).steps.len().max(1)).clamp(2, odd.len()));
        let mut groups: IndexMap<usize, (Option<At>, Vec<WorldRank>)> = IndexMap::default();
        for &rank in seen {
            let (index, at) = odd_call(rank).unzip();
            groups.entry(index.unwrap_or(first)).or_insert((at, Vec::new())).1.push(rank);
        }
        if groups.len() == 1 {
            return sides;
        }
        let mut rest = unseen.to_vec();
        let mut groups = groups.into_values();
        *odd = groups.next().expect("the first rank's").1;
        for (at, who) in groups {
            match at.filter(|_| sides.notes.len() < MOST_NOTES) {
                Some(at) => sides.notes.push(format!(
                    "{} another call: {}",
                    ranks_do(&who, if skip { "skip" } else { "add" }),
                    describer.call(At { part: None, ..at })
                )),
                None => rest.extend(who),
            }
        }
        sides.notes.extend((!rest.is_empty()).then(|| format!("and so on, on {}", ranks(&rest))));
        sides
    }
}
