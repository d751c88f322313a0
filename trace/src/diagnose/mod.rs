//! From what a job left behind to the roots of its hang, in three stages.
//!
//! 1. Evidence. Each reader says what its source can show (`job::Visibility`). `series` lines up the
//!    ranks' calls, `fronts` finds those that each rank is held in, and `graph` whom they wait for.
//! 2. Candidates. Each kind of cause has a file, under `printed` if it rests on the job's output. It
//!    says whom the evidence accuses, and lists every reason to doubt that.
//! 3. `decide` names the culprits: the accused about whom no doubt holds. The rest are suspects.

mod absent;
mod calls;
mod candidate;
mod cycle;
mod decide;
mod divergence;
mod ends;
mod fronts;
mod graph;
mod hidden;
mod members;
mod mismatch;
mod moment;
pub(crate) mod order;
mod printed;
mod report;
pub(crate) mod series;
mod size;
mod stall;
mod standings;
mod stopped;
mod tell;
mod unexplained;
mod verdict;

pub use report::*;

use self::candidate::Candidate;
use self::series::{Links, Series, Siblings};
use crate::job::{Absence, Group, Job};
use crate::words::{ranks, sorted};

/// Findings beyond this many are counted. Their culprits are still named.
const MOST_FINDINGS: usize = 64;

/// A job with its calls lined up.
struct View<'a> {
    job: &'a Job,
    series: &'a [Series],
    links: Links,
    siblings: Siblings<'a>,
    absent: Vec<u32>,
    /// The dumps tell a started call from a queued one.
    is_timed: bool,
    /// For each group, the first collective that a mismatch has spoilt, and that mismatch.
    poisoned: Vec<Option<(u64, usize)>>,
}

fn all_of(findings: &[Finding], list: fn(&Finding) -> &Vec<u32>) -> Vec<u32> {
    sorted(findings.iter().flat_map(list).copied())
}

/// Takes like faults of like groups for one.
fn fold(findings: Vec<Finding>) -> Vec<Finding> {
    let mut sets = collcheck_sim::IndexMap::<_, Vec<Finding>>::default();
    for finding in findings {
        let place = finding.places.first().map(|place| (place.location.file.clone(), place.location.line));
        let key = (finding.severity, finding.ranks.is_empty(), finding.kind, finding.groups.clone(), place);
        sets.entry(key).or_default().push(finding);
    }
    sets.sort_by_cached_key(|key, _| (key.0, key.1, key.2));
    let merge = |set: Vec<Finding>| {
        let (culprits, suspects) =
            (all_of(&set, |finding| &finding.ranks), all_of(&set, |finding| &finding.suspects));
        let is_new =
            |id: &u32| set[0].ranks.binary_search(id).is_err() && set[0].suspects.binary_search(id).is_err();
        let others: Vec<_> = culprits.iter().chain(&suspects).copied().filter(is_new).collect();
        let also = (!others.is_empty()).then(|| format!("the like happens on {}", ranks(&others)));
        Finding {
            ranks: culprits,
            suspects,
            victims: all_of(&set, |finding| &finding.victims),
            notes: set[0].notes.iter().cloned().chain(also).collect(),
            ..set[0].clone()
        }
    };
    sets.into_values().map(merge).collect()
}

fn membership(group: &Group) -> Membership {
    let (name, desc) = (group.name.clone(), group.desc.clone());
    Membership { name, desc, ranks: group.members.clone(), inferred: group.open }
}

/// What NCCL's log adds to the dumps beside it: roots and operators, and the calls of ranks that left
/// no dump. Its groups will follow the dumps' in the diagnosis.
fn beside_dumps(job: &Job, logged: &mut Job, has_errors: bool) -> Vec<Candidate> {
    let mut candidates = calls::examine(logged, has_errors).candidates;
    candidates.retain(|it| {
        let is_unseen = !it.accused.is_empty() && it.accused.iter().all(|&id| !job.rank(id).is_present());
        it.doubts.is_empty() && (it.kind == Kind::Mismatch || is_unseen)
    });
    for wait in candidates.iter_mut().flat_map(|it| &mut it.chain) {
        wait.call.group_index += job.groups.len() as u32;
    }
    candidates
}

/// Completes the job with what the diagnosis infers, such as unseen members of groups.
pub fn diagnose(job: &mut Job) -> Diagnosis {
    if job.groups.is_empty() && !job.shows.calls && !job.size_known {
        job.ranks.resize_with(printed::least_size(job) as usize, Default::default);
    }
    let has_errors = printed::has_errors(&job.output);
    let calls::Examined { mut candidates, waits, standings } = calls::examine(job, has_errors);
    let mut groups: Vec<_> = job.groups.iter().map(membership).collect();
    if let Some(mut logged) = job.logged.take() {
        let more = beside_dumps(job, &mut logged, has_errors);
        groups.extend(logged.groups.iter().filter(|_| !more.is_empty()).map(membership));
        let is_new =
            |it: &Candidate| candidates.iter().all(|old| (old.kind, &old.accused) != (it.kind, &it.accused));
        candidates.extend(more.into_iter().filter(is_new).collect::<Vec<_>>());
        job.logged = Some(logged);
    }
    let job = &*job;
    let printed = printed::examine(job);
    candidates.extend(printed.candidates);

    let mut findings = fold(decide::decide(candidates, &printed.witnesses));
    let culprits = all_of(&findings, |finding| &finding.ranks);
    let mut suspects = all_of(&findings, |finding| &finding.suspects);
    suspects.retain(|id| culprits.binary_search(id).is_err());
    let omitted_findings = findings.len().saturating_sub(MOST_FINDINGS);
    findings.truncate(MOST_FINDINGS);
    for finding in &mut findings {
        finding.victims.retain(|id| culprits.binary_search(id).is_err());
        printed::annotate(job, finding);
    }

    let without_file: Vec<_> =
        job.all_ranks().filter(|(_, rank)| rank.absence == Some(Absence::NoFile)).map(|(id, _)| id).collect();
    let without_file = (!without_file.is_empty() && job.shows.calls)
        .then(|| format!("there is no {} of {}", job.medium(), ranks(&without_file)));
    let warnings = without_file.into_iter().chain(job.warnings.iter().chain(&job.loose_ends).cloned());
    let mut assumptions = [&job.assumed[..], &printed.assumptions].concat();
    if !job.size_known && !job.ranks.is_empty() {
        assumptions.push(format!(
            "the job has no rank above {}; its size is not recorded, and `--ranks` gives it",
            job.ranks.len() - 1
        ));
    }
    let source = if job.shows.completion { "dumps" } else { "logs" };
    let of_calls =
        [(job.shows.completion, "dumps"), (job.shows.creations || job.logged.is_some(), "nccl-log")];
    let mut diagnosis = Diagnosis {
        culprits,
        suspects,
        findings,
        omitted_findings,
        standings: if job.shows.calls || !waits.is_empty() { standings } else { printed.standings },
        waits,
        groups,
        source,
        evidence: of_calls.iter().filter(|it| it.0).map(|it| it.1).chain(printed.evidence).collect(),
        ranks: job.ranks.len(),
        calls: job.ranks.iter().map(|rank| rank.entries.len() as u64).sum(),
        missing: job.absent(),
        warnings: warnings.chain(printed.warnings).map(|message| Warning { message }).collect(),
        assumptions,
        not_recorded: job.shows.not_recorded.to_owned(),
        ..Diagnosis::default()
    };
    (diagnosis.healthy, diagnosis.summary) = verdict::of(job, &diagnosis, has_errors);
    diagnosis
}
