//! A second reading of docs/reference/model.md and docs/reference/graphs-and-windows.md, written without sight of the product.
//!
//! It is slow on purpose: it compares all pairs, and it walks every
//! interleaving under every communicator order and set of favours.

mod captures;
mod departures;
#[cfg(test)]
mod examples;
mod explore;
mod kernels;
mod matching;
mod messages;
mod mismatch;
mod misuse;
mod orders;
mod puts;
mod race;
mod reader;
mod rules;
mod state;
mod steps;
mod turns;

use crate::small::{Call, Small};
use crate::terms::{Answer, Case, Fault, Verdict};
use explore::Ends;
use matching::Matching;
use reader::Reader;
use rules::Rules;
use steps::{Act, Step};

const DEFAULT_BUFFER_LIMIT_BYTES: u64 = 256 << 20;
const DEFAULT_TIGHT_LIMIT_BYTES: u64 = 512 << 10;
/// For one case, over all its orders and sets of favours.
const STATE_BUDGET: usize = 400_000;

pub struct Judgement {
    pub answer: Answer,
    /// The rules and choices that decided the answer, for counting what the
    /// generator reaches.
    pub reasons: Vec<&'static str>,
}

/// `None` if the case is too large to explore.
pub fn judge(case: &Case) -> Option<Judgement> {
    if let Some((fault, reason)) = fault(&case.small) {
        let answer = Answer { verdict: Verdict::Invalid(fault), hangs_without: Vec::new() };
        return Some(Judgement { answer, reasons: vec![reason] });
    }
    let steps = messages::steps(&case.small);
    let matching = Matching::new(&case.small, &steps);
    let orders = orders::all(&matching)?;

    let mut answer = Answer { verdict: Verdict::Safe, hangs_without: Vec::new() };
    let mut reasons = Vec::new();
    let mut budget = STATE_BUDGET;
    // Many orders and favours make no difference to a given schedule.
    let mut explored: Vec<(Rules, Ends)> = Vec::new();
    let settings = [false, true]
        .into_iter()
        .flat_map(|is_tight| case.withholdings().into_iter().map(move |set| (set, is_tight)));
    let mut hangs_generously = false;
    for (withheld, is_tight) in settings {
        if is_tight && hangs_generously {
            break;
        }
        let default = if is_tight { DEFAULT_TIGHT_LIMIT_BYTES } else { DEFAULT_BUFFER_LIMIT_BYTES };
        let limit_bytes = case.buffer_limit_bytes.unwrap_or(default);
        if answer.may_hang_without(&withheld) {
            // Not minimal, whatever its runs do.
            continue;
        }
        let mut ends = Vec::new();
        for order in &orders {
            let (small, steps, matching, slots) = (&case.small, &steps[..], &matching, case.slots);
            let rules =
                Reader { small, steps, matching, order, withheld: &withheld, limit_bytes, is_tight, slots }
                    .rules()?;
            match explored.iter().find(|(same, _)| *same == rules) {
                Some(&(_, known)) => ends.push(known),
                None => {
                    let found = explore::ends(&rules, &mut budget)?;
                    ends.push(found);
                    explored.push((rules, found));
                }
            }
            let may_finish = !withheld.is_empty() || ends.iter().any(|end| end.finished);
            if may_finish && ends.iter().any(|end| end.stuck) {
                break;
            }
        }
        if !ends.iter().any(|end| end.stuck) {
            continue;
        }
        let always = withheld.is_empty()
            && !is_tight
            && !has_doubtful_waits(&case.small, &steps)
            && !ends.iter().any(|end| end.finished);
        answer.verdict = if always { Verdict::Hangs } else { Verdict::MayHang };
        answer.hangs_without.push(withheld);
        hangs_generously = !is_tight;
        reasons.extend(deciding_choices(&ends));
        reasons.extend(is_tight.then_some("stuck only on tight channels"));
    }
    answer.hangs_without.sort();
    Some(Judgement { answer, reasons })
}

/// docs/reference/model.md, "Verdicts".
fn has_doubtful_waits(small: &Small, steps: &[Vec<Step>]) -> bool {
    let gives_up = |steps: &[Step]| {
        let Some((Step { act: Act::Plain(call @ Call::Timed(_)), .. }, earlier)) = steps.split_last() else {
            return false;
        };
        let latest = |name| {
            earlier.iter().rev().find_map(|step| match &step.act {
                _ if step.is_replayed() => None,
                Act::Launch(kernels) => kernels.iter().any(|calls| calls[0].comm == name).then_some(true),
                act => (act.is(&Call::Poll(name)) || act.needs_poll(name)).then_some(false),
            })
        };
        call.comm().filter(|&name| small.comms[name].nonblocking).and_then(latest) == Some(true)
    };
    let ended = |&(rank, at): &(usize, usize)| match &steps[rank][at].act {
        &Act::Plain(Call::Destroy(name)) => vec![(rank, name)],
        Act::Abort(names) => names.iter().map(|&name| (rank, name)).collect(),
        _ => Vec::new(),
    };
    let colour = |rank: usize| small.shared.as_ref().map(|shared| shared.colours[rank]);
    let lacks_a_mate = |turns: &[turns::Turn], (rank, name)| {
        let all: Vec<_> = turns.iter().flatten().flat_map(ended).collect();
        let mut members = small.members(name, rank).into_iter().flatten();
        members.any(|mate| colour(mate) == colour(rank) && !all.contains(&(mate, name)))
    };
    let is_apart = |turns: &[turns::Turn], now: usize| {
        turns[now].iter().any(|step| {
            ended(step).into_iter().any(|(rank, name)| match steps[rank][step.1].act {
                Act::Abort(_) => {
                    !captures::holding(&steps[rank], name).is_empty()
                        && lacks_a_mate(&turns[..=now], (rank, name))
                }
                _ => lacks_a_mate(&turns[now..=now], (rank, name)),
            })
        })
    };
    let registers = steps.iter().flatten().any(|step| matches!(step.act, Act::Plain(Call::Register(..))));
    let mut launched = steps.iter().flatten().flat_map(|step| step.act.launched());
    (registers && !launched.any(|call| call.kind.is_one_sided()))
        || steps.iter().any(|steps| (1..=steps.len()).any(|end| gives_up(&steps[..end])))
        || turns::of(small, steps).iter().any(|turns| (0..turns.len()).any(|now| is_apart(turns, now)))
}

/// The gravest fault in the text, and the rule that it breaks.
pub fn fault(small: &Small) -> Option<(Fault, &'static str)> {
    let steps = steps::of(small);
    if let Some(rule) = misuse::find(small, &steps) {
        return Some((Fault::Misuse, rule));
    }
    let histories = race::histories(small, &steps);
    if let Some(rule) = histories.iter().find_map(|history| history.misuse) {
        return Some((Fault::Misuse, rule));
    }
    if let Some(rule) = mismatch::find(small, &steps) {
        return Some((Fault::Mismatch, rule));
    }
    let race = histories.iter().find_map(|history| history.found);
    race.or_else(|| puts::find(small, &steps, &histories)).map(|rule| (Fault::Race, rule))
}

/// `ends` has one entry for each order, and one at least is stuck.
fn deciding_choices(ends: &[Ends]) -> Vec<&'static str> {
    let mut choices = Vec::new();
    if !ends[0].stuck {
        choices.push("stuck only in a shared order");
    }
    if ends.iter().all(|end| end.finished) && ends.iter().any(|end| end.stuck && end.finished) {
        choices.push("stuck only by timing");
    }
    choices
}
