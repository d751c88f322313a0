//! Repairs: edits of a schedule's calls that have been applied and checked again.
//!
//! `propose` lists what might mend a finding, likeliest first. Each proposal is applied to the calls
//! (`calls`), and the result is checked. `describe` puts one that holds into words, and `text` makes it
//! in the user's own text. `fix` repeats that until the schedule is safe.
//!
//! Invariants: a move keeps the order of any two calls that touch the same memory. In a schedule that
//! is not `invalid`, it also keeps the order of the calls on each link and communicator. So the same
//! calls pair up, and a run that finished leaves the same values.

mod calls;
mod channels;
mod counterparts;
mod describe;
mod fix;
mod graphs;
mod order;
pub mod past;
mod propose;
mod text;
mod windows;

use collcheck_sim::program::Program;
use collcheck_sim::syntax::{self, Ast};
use collcheck_sim::{Source, expand};
use serde::Serialize;

use crate::phrase::CallDescriber;
use crate::{Finding, FindingKind, Judgement, Settings, Verdict, check};
use calls::{Calls, Origins};
pub use fix::{Fixed, MOST_CALLS_TO_FIX, MOST_RANKS, fix};
use propose::{Intent, Proposal};

/// A report tries repairs on a schedule of up to so many calls, and checks so many calls for each finding.
const MOST_CALLS_TO_ADVISE: u64 = 10_000;
const CALLS_PER_FINDING: u64 = 100_000;
/// The steps that the search in each of those checks may take, unless the user gave a budget.
const BUDGET: u64 = 2_000_000;

/// How many edits of a schedule of so many calls are checked, where a repair is asked for.
fn most_tries(calls: u64) -> usize {
    (2_000_000 / calls.max(1)).clamp(10, 400) as usize
}

/// A way to mend a finding, which has been applied and checked.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Repair {
    /// What to do, in one sentence.
    pub summary: String,
    /// The same as data.
    pub edits: Vec<Edit>,
    /// The verdict afterwards. If it is not `safe`, other findings are left.
    pub verdict: Verdict,
}

/// One change to one statement, on some ranks.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Edit {
    /// What is done.
    pub action: EditAction,
    /// The world ranks on which it is done.
    pub ranks: Vec<u32>,
    /// The line of the call, or of the first call of a group. `None` for an insertion.
    pub line: Option<usize>,
    /// The same in the user's own program, if the call has an `at`.
    pub at: Option<String>,
    /// For an insertion or a change, the call as it is to be written.
    pub call: Option<String>,
    /// The line before which a call goes, or on which a group ends. `None` is after the last call.
    pub to_line: Option<usize>,
    /// The same in the user's own program.
    pub to_at: Option<String>,
}

/// The sorts of edit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum EditAction {
    /// A call is made at another point.
    Move,
    /// Calls go into one group.
    Group,
    /// A group's calls are made one by one.
    Ungroup,
    /// A call is added.
    Insert,
    /// A call that has no counterpart goes.
    Remove,
    /// A call gets other arguments.
    Change,
}

/// A schedule in all its forms.
struct Loaded {
    source: Source,
    ast: Ast,
    program: Program,
}

impl Loaded {
    fn new(text: &str) -> Option<Self> {
        let source = Source::new(text);
        let ast = syntax::parse(source.text()).ok()?;
        Some(Self { program: expand::expand(&ast).ok()?, ast, source })
    }

    fn describer(&self) -> CallDescriber<'_> {
        CallDescriber::new(&self.program, &self.source)
    }

    fn check(&self, settings: &Settings) -> Judgement {
        check(&self.ast, &self.source, &self.program, settings)
    }
}

/// A proposal that holds.
struct Verified {
    proposal: Proposal,
    verdict: Verdict,
    progress: Progress,
    /// Otherwise it is only a step: the verdict is milder, but the finding's calls are still at fault.
    mends_the_finding: bool,
}

/// How near to safe a schedule is. More is nearer.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Progress {
    /// A misuse hides mismatches, and those hide hangs.
    stage: u8,
    findings: std::cmp::Reverse<usize>,
}

impl Progress {
    fn of(judgement: &Judgement) -> Option<Self> {
        let stage = match judgement.verdict {
            Verdict::Inconclusive => return None,
            Verdict::Invalid => u8::from(judgement.findings.iter().all(|it| it.kind != FindingKind::Misuse)),
            Verdict::Hangs => 2,
            Verdict::MayHang => 3,
            Verdict::Safe => 4,
        };
        Some(Self {
            stage,
            findings: std::cmp::Reverse(judgement.findings.len() + judgement.omitted_findings),
        })
    }
}

/// A faulty schedule, on which repairs are tried.
struct Faulty<'a> {
    loaded: &'a Loaded,
    calls: &'a Calls,
    judgement: &'a Judgement,
    settings: &'a Settings,
}

impl Faulty<'_> {
    /// The best repair that deletes nothing, then the best that does, as far as there are any.
    fn repairs(&self, finding: &Finding, most_tries: usize) -> Vec<Verified> {
        let proposals = propose::all(self.loaded, self.calls, self.judgement.verdict, finding);
        let (removals, others): (Vec<_>, Vec<_>) = proposals.into_iter().partition(|proposal| {
            matches!(proposal.intent, Intent::Remove { .. } | Intent::RemoveCapture(_))
        });
        [others, removals]
            .into_iter()
            .filter_map(|proposals| self.best(finding, proposals, most_tries))
            .collect()
    }

    fn best(&self, finding: &Finding, proposals: Vec<Proposal>, most_tries: usize) -> Option<Verified> {
        let mut best: Option<Verified> = None;
        for proposal in proposals.into_iter().take(most_tries) {
            let Some(verified) = self.verify(finding, proposal) else { continue };
            if verified.verdict == Verdict::Safe {
                return Some(verified);
            }
            if best.as_ref().is_none_or(|best| {
                (verified.mends_the_finding, verified.progress) > (best.mends_the_finding, best.progress)
            }) {
                best = Some(verified);
            }
        }
        best
    }

    fn verify(&self, finding: &Finding, proposal: Proposal) -> Option<Verified> {
        let (edited, origins) = self.calls.apply(&proposal.changes)?;
        // Only the text says when a shared thread comes to each call.
        let loaded = if self.loaded.program.shared_threads.is_empty() {
            Loaded::new(&edited.to_text()?)?
        } else {
            text::edit(self.loaded, self.calls, &proposal.changes, &edited)?
        };
        let after = loaded.check(self.settings);
        let (progress, before) = (Progress::of(&after)?, Progress::of(self.judgement)?);
        let is_milder = progress.stage > before.stage;
        // A hang that was hidden may now show at the same calls, unless the repair can have caused it.
        let keeps_the_order = matches!(
            proposal.intent,
            Intent::Change(_) | Intent::Swap(_) | Intent::Wait | Intent::Poll | Intent::Init
        );
        let has_trace =
            || after.findings.iter().any(|left| self.is_trace_of(finding, left, &loaded.program, &origins));
        let is_gone = progress >= before && !has_trace();
        let mends_the_finding = match keeps_the_order || finding.kind == FindingKind::Race {
            true => is_milder || is_gone,
            false => is_gone && progress > before,
        };
        (is_milder || is_gone).then_some(Verified {
            proposal,
            verdict: after.verdict,
            progress,
            mends_the_finding,
        })
    }

    /// Whether `left` is `finding` again, or something that its repair has caused.
    fn is_trace_of(&self, finding: &Finding, left: &Finding, edited: &Program, origins: &Origins) -> bool {
        let origin = |place: &crate::Place| {
            let at = place.position;
            let written = match edited.has_graphs() {
                true => edited.written_calls(at.rank).take_while(|(call, _)| *call <= at.call).count() - 1,
                false => at.call.index(),
            };
            origins[at.rank.index()].get(written).copied().flatten().map(|call| (at.rank, call))
        };
        let is_in = |finding: &Finding, call| {
            let mut positions = finding.places.iter().map(|place| place.position);
            positions.any(|at| Some((at.rank, self.calls.written(at.rank.index(), at.call.index()))) == call)
        };
        let was_there = self.judgement.findings.iter().any(|other| {
            other != finding
                && (other.kind, &other.without) == (left.kind, &left.without)
                && is_in(other, origin(&left.places[0]))
        });
        !was_there && left.places.iter().map(origin).any(|call| call.is_none() || is_in(finding, call))
    }
}

fn rechecking(settings: &Settings) -> Settings {
    Settings { budget: settings.budget.or(Some(BUDGET)), ..settings.clone() }
}

/// The findings of `judgement`, each with the repairs that hold. Its `help` then tells of those, or says
/// that its advice has not been tried. `calls` is the number of the schedule's calls.
pub fn advise(
    ast: &Ast,
    source: &Source,
    settings: &Settings,
    judgement: &Judgement,
    calls: u64,
) -> Vec<Finding> {
    let settings = rechecking(&Settings { slots: judgement.slots.or(settings.slots), ..settings.clone() });
    // The findings of a crash that was tried are of other calls than the schedule's.
    let is_tried = calls <= MOST_CALLS_TO_ADVISE && judgement.crashes.is_empty();
    let loaded = is_tried.then(|| expand::expand(ast).ok()).flatten();
    let loaded = loaded.map(|program| Loaded { source: source.clone(), ast: ast.clone(), program });
    let editable = loaded
        .as_ref()
        .filter(|it| it.program.world_size() <= MOST_RANKS)
        .and_then(|it| Some((it, Calls::read(it)?)));
    let advised = |finding: &Finding| {
        let mut finding = finding.clone();
        if let Some((loaded, editable)) = &editable {
            let faulty = Faulty { loaded, calls: editable, judgement, settings: &settings };
            let verified = faulty.repairs(&finding, (CALLS_PER_FINDING / calls.max(1)).min(200) as usize);
            finding.repairs = verified
                .iter()
                .filter(|it| it.mends_the_finding)
                .map(|it| describe::repair(loaded, editable, it, &finding))
                .collect();
        }
        finding.help = describe::help(&finding);
        finding
    };
    judgement.findings.iter().map(advised).collect()
}
