//! From candidates to findings. A rank is a culprit if a candidate accuses it and no doubt about
//! that candidate holds. Nothing else names one, and the order of the candidates does not matter.

use collcheck_sim::IndexMap;

use super::candidate::{Basis, Candidate, Doubt};
use super::report::{Finding, Kind, Severity};
use crate::words::{ranks, sorted};

/// What the job's own output says of its ranks, which can answer a doubt or raise one.
#[derive(Default)]
pub(super) struct Witnesses {
    /// The ranks of which a call timed out.
    pub timed_out: Vec<u32>,
    /// The one rank of the job of which none did.
    pub sole_silent: Option<u32>,
    /// Ranks that were seen to wait for another in a way that their calls cannot show.
    pub waiting: Vec<u32>,
}

fn has(list: &[u32], rank: u32) -> bool {
    list.binary_search(&rank).is_ok()
}

/// What is known of all candidates together, before any is judged.
struct Field<'a> {
    witnesses: &'a Witnesses,
    /// All that the calls' candidates accuse.
    accused: Vec<u32>,
    /// Whether some candidate is that ranks disagree, and all whom those involve.
    disagreeing: Option<Vec<u32>>,
    /// The ranks that may have failed by themselves.
    failed: Vec<u32>,
}

impl<'a> Field<'a> {
    fn new(candidates: &[Candidate], witnesses: &'a Witnesses) -> Self {
        let of_calls = candidates.iter().filter(|it| it.basis == Basis::Calls);
        let is_disagreement = |it: &&Candidate| it.kind == Kind::Mismatch && !it.has(Doubt::Miscounted);
        let mut disagreements = candidates.iter().filter(is_disagreement).peekable();
        let failures = candidates.iter().filter(|it| it.kind == Kind::FailedRank);
        Self {
            witnesses,
            accused: sorted(of_calls.flat_map(|it| &it.accused).copied()),
            disagreeing: (disagreements.peek().is_some())
                .then(|| sorted(disagreements.flat_map(|it| &it.accused).copied())),
            failed: sorted(failures.flat_map(Candidate::involved)),
        }
    }

    /// Its own doubts that nothing answers, and those that other evidence raises.
    fn doubts(&self, candidate: &Candidate) -> Vec<(Doubt, String)> {
        let accused = &candidate.accused;
        let holds = |doubt: Doubt| match doubt {
            Doubt::HeldUpIfOthers => self.accused.len() > 1,
            // Had it made the call, it would have timed out like all the others.
            Doubt::Unflushed | Doubt::Cut => {
                self.witnesses.sole_silent.is_none_or(|silent| *accused != [silent])
            }
            _ => true,
        };
        let mut doubts: Vec<_> =
            candidate.doubts.iter().filter(|(doubt, _)| holds(*doubt)).cloned().collect();
        let waiting: Vec<_> =
            accused.iter().copied().filter(|&id| has(&self.witnesses.waiting, id)).collect();
        match candidate.kind {
            Kind::StalledRank if !waiting.is_empty() => {
                doubts.push((Doubt::HeldUp, format!("the output shows {} waiting too", ranks(&waiting))));
            }
            Kind::ExtraCall if self.failed.iter().any(|&id| !has(accused, id)) => {
                doubts.push((Doubt::HeldUp, format!("{} failed, and so never came", ranks(&self.failed))));
            }
            Kind::FailedRank if self.disagreeing.as_ref().is_some_and(|odd| odd != accused) => {
                doubts.push((Doubt::HeldUp, "calls that disagree can make any member fail".to_owned()));
            }
            _ => {}
        }
        doubts
    }
}

fn finding(candidate: Candidate, is_stuck: bool) -> Finding {
    let is_unsure = |(doubt, _): &(Doubt, String)| match doubt {
        Doubt::Miscounted => true,
        Doubt::Unflushed | Doubt::NotStuck => !is_stuck,
        _ => false,
    };
    let floor = if candidate.doubts.iter().any(is_unsure) { Severity::Unsure } else { Severity::Error };
    let (ranks, suspects) = match candidate.doubts[..] {
        [] if !candidate.accused.is_empty() => (candidate.accused.clone(), Vec::new()),
        _ => (Vec::new(), sorted(candidate.involved())),
    };
    let Candidate { kind, severity, doubts, victims, message, groups, places, chain, is_cycle, .. } =
        candidate;
    let (mut notes, help) = (candidate.notes, candidate.help);
    let why = doubts.iter().find(|doubt| is_unsure(doubt)).or(doubts.first());
    notes.extend(why.map(|(_, why)| format!("nobody is accused: {why}")));
    let severity = severity.max(floor);
    Finding {
        kind,
        severity,
        ranks,
        suspects,
        victims,
        message,
        groups,
        places,
        chain,
        is_cycle,
        notes,
        help,
    }
}

/// Adds to `main` what another source says of the same ranks.
fn corroborate(main: &mut Candidate, other: Candidate) {
    main.notes.push(other.message);
    main.victims = sorted(main.victims.iter().chain(&other.victims).copied());
    main.places.extend(other.places.into_iter().take(1));
    if main.chain.is_empty() && !other.chain.is_empty() {
        (main.chain, main.is_cycle, main.groups) = (other.chain, other.is_cycle, other.groups);
    }
}

pub(super) fn decide(mut candidates: Vec<Candidate>, witnesses: &Witnesses) -> Vec<Finding> {
    let field = Field::new(&candidates, witnesses);
    for candidate in &mut candidates {
        candidate.doubts = field.doubts(candidate);
    }
    let is_proved = |it: &Candidate| !it.accused.is_empty() && it.doubts.is_empty();
    let culprits_of = |candidates: &[Candidate], is_wanted: fn(Basis) -> bool| {
        let proved = candidates.iter().filter(|it| is_proved(it) && is_wanted(it.basis));
        sorted(proved.flat_map(|it| &it.accused).copied())
    };
    // Output beside the calls' record may be of another run.
    let by_calls = culprits_of(&candidates, |basis| basis == Basis::Calls);
    for candidate in candidates.iter_mut().filter(|it| is_proved(it) && !by_calls.is_empty()) {
        if !candidate.accused.iter().any(|&id| has(&by_calls, id)) {
            candidate
                .doubts
                .push((Doubt::LookAlike, format!("the calls put the root at {}", ranks(&by_calls))));
        }
    }
    let culprits = culprits_of(&candidates, |_| true);
    let has_cause =
        candidates.iter().any(|it| it.severity == Severity::Error && it.kind != Kind::Unexplained);

    candidates.sort_by_key(|it| (!is_proved(it), it.kind == Kind::Unexplained, it.basis));
    let mut kept: Vec<Candidate> = Vec::new();
    // For each rank, the first of `kept` that involves it.
    let mut firsts = IndexMap::<u32, usize>::default();
    for candidate in candidates {
        let main = candidate.involved().next().and_then(|id| firsts.get(&id).copied()).filter(|&at| {
            kept[at].basis != candidate.basis && candidate.involved().all(|id| firsts.get(&id) == Some(&at))
        });
        let is_explained = match candidate.basis {
            _ if is_proved(&candidate) => false,
            _ if culprits.is_empty() => {
                has_cause && candidate.basis != Basis::Calls && candidate.kind == Kind::Unexplained
            }
            Basis::Calls | Basis::Failure => candidate.doubts.iter().any(|(doubt, _)| {
                matches!(
                    doubt,
                    Doubt::Miscounted
                        | Doubt::HeldUp
                        | Doubt::HeldUpIfOthers
                        | Doubt::NotStuck
                        | Doubt::Unflushed
                )
            }),
            _ => true,
        };
        if let Some(main) = main {
            corroborate(&mut kept[main], candidate);
        } else if !is_explained {
            candidate.involved().for_each(|id| _ = firsts.entry(id).or_insert(kept.len()));
            kept.push(candidate);
        } else if let (Some(first), Basis::Timeouts) = (kept.first_mut(), candidate.basis) {
            // The user starts from the timeouts, and should see how they fit in.
            first.notes.extend(Some(candidate.message).filter(|_| first.chain.is_empty()));
        }
    }
    kept.into_iter().map(|candidate| finding(candidate, !witnesses.timed_out.is_empty())).collect()
}
