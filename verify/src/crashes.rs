//! A crash of one rank, tried at every point of its main thread.

use collcheck_sim::plan::Job;
use collcheck_sim::program::{Action, Program};
use collcheck_sim::syntax::Ast;
use collcheck_sim::{CallPos, Favours, Source, WorldRank};
use serde::Serialize;

use crate::check::judge;
use crate::decide::{self, Decision};
use crate::phrase::count;
use crate::phrase::{At, CallDescriber};
use crate::{Judgement, Settings, Verdict, Witness};

/// A share of the points can show a hang, but never `safe`. So by default it takes only so many steps.
const SAMPLED_STEPS: u64 = 10_000_000;

/// Consecutive points at which a crash has the same result.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct CrashPoints {
    /// The first of them, in words.
    pub first: String,
    /// The last of them.
    pub last: String,
    /// How many were tried.
    pub points: usize,
    /// The verdict for a schedule that crashes there.
    pub verdict: Verdict,
    /// The world ranks that a stuck run leaves waiting.
    pub waiting: Vec<u32>,
}

/// Before each call that other ranks can notice, and at the end.
fn points(program: &Program, rank: WorldRank) -> Vec<CallPos> {
    let (mut points, mut depth, mut end) = (Vec::new(), 0, None);
    for (at, call) in program.calls(rank) {
        points.extend((depth == 0 && !call.action.is_stream_work()).then_some(at));
        depth += call.action.opens_blocks();
        end = (call.action != Action::Crash).then_some(CallPos(at.0 + 1));
    }
    points.extend(end);
    points
}

fn name(describer: CallDescriber<'_>, rank: WorldRank, at: CallPos) -> String {
    match describer.program.calls(rank).nth(at.index()) {
        Some(_) => format!("before {}", describer.call(At::new(rank, at))),
        None => "after its last call".to_owned(),
    }
}

fn waiting(decision: &Decision<'_>) -> Vec<u32> {
    let stuck = decision.hangs.iter().flat_map(|hang| hang.unfinished());
    let mut ranks: Vec<_> = stuck.map(|(actor, _)| actor.rank.0).collect();
    ranks.sort_unstable();
    ranks.dedup();
    ranks
}

/// `rank` must exist. The findings are those of one point, at which the fewest favours are missing.
pub fn check_crashes(
    ast: &Ast,
    source: &Source,
    program: &mut Program,
    settings: &Settings,
    rank: WorldRank,
) -> Judgement {
    let (mut affordable, mut steps) = (0, 0);
    let mut whole =
        judge(CallDescriber::new(program, source), None, settings, |judgement, describer, job| {
            judgement.adopt(describer, ast, job, settings, &decide::decide(job, settings));
            // Each point takes several passes, so a very large job gets an evenly spread share of them.
            steps = 1 + job.step_count();
            affordable = (decide::budget(job, settings) / steps).max(2) as usize;
        });
    if matches!(whole.verdict, Verdict::Invalid | Verdict::Hangs) {
        return whole;
    }
    whole.undecided = whole.undecided.map(|reason| format!("without a crash, {reason}"));
    whole.findings.iter_mut().for_each(|finding| finding.notes.push("this takes no crash".to_owned()));
    let all = points(program, rank);
    let samples = match settings.budget {
        Some(_) => affordable,
        None => affordable.min((SAMPLED_STEPS / steps).max(2) as usize),
    };
    let tried: Vec<_> = match all.len() > affordable {
        true => (0..samples).map(|k| all[k * (all.len() - 1) / (samples - 1)]).collect(),
        false => all.clone(),
    };

    let text = ast.to_string();
    let mut stretches: Vec<(CallPos, CallPos, CrashPoints)> = Vec::new();
    let mut shown = whole.witnesses.iter().map(|witness| witness.without.len()).min();
    for &at in &tried {
        let (verdict, waiting) = program.with_crash(rank, at, |program| {
            let job = Job::new(program).with_placements();
            let decision = decide::decide(&job, settings);
            whole.undecided = whole
                .undecided
                .take()
                .or(decision.undecided().map(|reason| format!("after one of the crashes, {reason}")));
            for hang in &decision.hangs {
                let withheld = hang.conditions().withheld;
                let without = |witness: &Witness| witness.without.iter().copied().collect::<Favours>();
                if whole.witnesses.iter().all(|known| !without(known).is_subset(withheld)) {
                    whole.witnesses.retain(|known| !withheld.is_subset(without(known)));
                    whole.witnesses.push(Witness::new(hang, text.clone()).with_crash(rank, at));
                    if shown.is_none_or(|fewest| withheld.iter().count() < fewest) {
                        shown = Some(withheld.iter().count());
                        whole.explain(CallDescriber::new(program, source), [hang]);
                    }
                }
            }
            (decision.verdict, waiting(&decision))
        });
        match stretches.last_mut() {
            Some((_, last, alike)) if (alike.verdict, &alike.waiting) == (verdict, &waiting) => {
                (*last, alike.points) = (at, alike.points + 1);
            }
            _ => stretches.push((
                at,
                at,
                CrashPoints { first: String::new(), last: String::new(), points: 1, verdict, waiting },
            )),
        }
    }

    let describer = CallDescriber::new(program, source);
    let named = |(first, last, points)| CrashPoints {
        first: name(describer, rank, first),
        last: name(describer, rank, last),
        ..points
    };
    whole.crashes = stretches.into_iter().map(named).collect();
    if tried.len() < all.len() {
        let enough = steps * all.len() as u64;
        let (tried, all) = (tried.len(), count(all.len() as u64, "point"));
        whole.undecided =
            Some(format!("the budget covers a crash at {tried} of {all}; `--budget {enough}` covers all"));
    }
    whole.witnesses.sort_by(|a, b| a.without.cmp(&b.without));
    whole.verdict = match (whole.witnesses.is_empty(), &whole.undecided) {
        (false, _) => Verdict::MayHang,
        (true, Some(_)) => Verdict::Inconclusive,
        (true, None) => Verdict::Safe,
    };
    whole.assumptions.retain(|_| whole.verdict == Verdict::Safe);
    whole
}
