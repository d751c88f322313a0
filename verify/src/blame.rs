//! Whose fault it is when two sides disagree.

use collcheck_sim::plan::Job;
use collcheck_sim::{Verb, WorldRank};

use crate::phrase::{At, Teller, count, ranks, ranks_do};

/// Two sides of one communicator are equally many, as in any pair. The other communicators of the
/// same name then decide: a side is blamed alone if nobody else does as it does, while others do
/// as its opponent does. Otherwise both are.
pub(crate) fn break_tie(
    job: &Job<'_>,
    sides: [&[WorldRank]; 2],
    does_as: impl Fn(usize, WorldRank) -> bool,
) -> Vec<WorldRank> {
    let has_company = |side: usize| {
        job.program.ranks().filter(|&rank| does_as(side, rank)).nth(sides[side].len()).is_some()
    };
    match (has_company(0), has_company(1)) {
        (false, true) => sides[0].to_vec(),
        (true, false) => sides[1].to_vec(),
        _ => sides.concat(),
    }
}

/// A message, a label and a repair for a call that `makers` make and `lackers` do not.
pub(crate) fn surplus_text(
    teller: Teller<'_>,
    at: At,
    makers: &[WorldRank],
    lackers: &[WorldRank],
    culprits: &[WorldRank],
) -> (String, String, String) {
    let (call, us, them) = (teller.call(at), ranks(makers), ranks(lackers));
    let (added, skipped) = (culprits.contains(&makers[0]), culprits.contains(&lackers[0]));
    let (mut message, mut label) = match (added, skipped) {
        (false, _) => {
            let others = if makers.len() == 1 {
                format!("{us} makes")
            } else {
                count(makers.len() as u64, "other member") + " make"
            };
            (format!("{} {call}, which {others}", ranks_do(lackers, "skip")), format!("skipped by {them}"))
        }
        (true, false) => (format!("only {} {call}", ranks_do(makers, "make")), format!("made by {us} alone")),
        (true, true) => (
            format!("{} {call}, and {} not", ranks_do(makers, "make"), ranks_do(lackers, "do")),
            format!("made by {us}, but not by {them}"),
        ),
    };
    let mut add = format!("make this call on {them} too");
    if let Some(transfer) = teller.transfer(at).filter(|transfer| transfer.verb.is_message()) {
        let wanted = if transfer.verb == Verb::Send { Verb::Recv } else { Verb::Send };
        let me = teller.program.comms.seat(transfer.comm, at.rank).map_or(0, |seat| seat.rank.0);
        let line = format!(
            "{wanted} {} peer={me} count={} dtype={}",
            teller.comm(transfer.comm),
            transfer.count,
            transfer.dtype
        );
        message = format!("{them} has no {wanted} for {us}'s {call}");
        label = format!("{them} makes no matching {wanted}");
        add = format!("add `{line}` at this point on {them}");
    }
    let help = match (added, skipped) {
        (false, _) => add,
        (true, false) => format!("drop this call on {us}, or {add}"),
        (true, true) => format!("{add}, or drop the call on {us}"),
    };
    (message, label, help)
}
