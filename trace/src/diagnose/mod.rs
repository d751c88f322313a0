//! From what each rank recorded to the roots of a hang.
//!
//! `series` lines up the ranks' calls, `fronts` finds those that each rank is held in, and `graph`
//! whom they wait for. Each kind of root has a file of its own. All of them would rather accuse
//! nobody than a rank that may only be waiting.

mod absent;
mod cycle;
mod divergence;
mod fronts;
mod graph;
mod hidden;
mod members;
mod mismatch;
mod moment;
pub(crate) mod order;
mod report;
pub(crate) mod series;
mod stall;
mod standings;
mod stopped;
mod tell;
mod unexplained;

pub use report::*;

use self::graph::Graph;
use self::mismatch::Where;
use self::series::{Links, Series, Siblings};
use crate::job::{Absence, Entry, Job, Rank, State};
use crate::log::{Favours, settle};
use crate::words::{agree, ranks, sorted};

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

/// The roots of all waits, as far as they show.
fn causes(view: &View<'_>, graph: &Graph<'_>, mut findings: Vec<Finding>) -> Vec<Finding> {
    findings.extend(stopped::find(view, graph));
    findings.extend(absent::find(view, graph));
    findings.extend(stall::find(view, graph, &all_of(&findings, |finding| &finding.ranks)));
    findings.extend(cycle::find(view, graph, &findings));
    findings = hidden::among_roots(view.job, findings);
    findings = findings.into_iter().map(|finding| moment::unless_late(view.job, finding)).collect();
    // Once a culprit is known, drop the findings that it may explain.
    if findings.iter().any(|finding| !finding.ranks.is_empty()) {
        findings.retain(|finding| {
            !finding.ranks.is_empty()
                || (finding.severity == Severity::Error && finding.kind != Kind::DeadRank)
        });
    }
    findings.extend(unexplained::find(graph, !findings.is_empty()));
    findings
}

/// `moving` is the evidence that the job was running, with the ranks that are behind.
fn examine(job: &mut Job, moving: Option<(String, Vec<u32>)>) -> Diagnosis {
    let series = Series::of_all(job);
    if moving.is_none() {
        members::complete(job, &series);
    }
    let (job, series) = (&*job, &series[..]);
    let (siblings, poisoned) = (Siblings::new(job, series), vec![None; job.groups.len()]);
    let is_timed = job.log.is_none()
        && job.ranks.iter().flat_map(|rank| &rank.entries).any(|entry| entry.state == State::Started);
    let mut view =
        View { job, series, is_timed, links: Links::new(job), siblings, absent: job.absent(), poisoned };
    let mismatches = mismatch::find(&view);
    for (k, mismatch) in mismatches.iter().enumerate().rev() {
        if let Where::From(seq) = mismatch.place {
            view.poisoned[mismatch.group as usize] = Some((seq, k));
        }
    }
    let graph = Graph::new(&view, &mismatches);
    let mut spoilt = vec![Vec::new(); mismatches.len()];
    for (k, meeting) in graph.meetings.iter().enumerate().filter(|(_, meeting)| !meeting.waiters.is_empty()) {
        meeting.mismatch.inspect(|&mismatch| spoilt[mismatch].push(k));
    }
    let with_victims = |(mismatch, meetings): (mismatch::Mismatch, Vec<usize>)| {
        graph.with_victims(mismatch.finding, &meetings)
    };
    let mut findings: Vec<_> = mismatches.into_iter().zip(spoilt).map(with_victims).collect();
    match moving {
        None => findings = causes(&view, &graph, findings),
        Some((evidence, behind)) => {
            let message = "the dumps seem to be of a job that was still running".to_owned();
            let finding = Finding::new(Kind::Unexplained, &[], message, "dump again once the job has hung");
            findings.push(finding.suspecting(&behind).note(evidence));
        }
    }
    if findings.iter().all(|finding| finding.severity != Severity::Error) {
        findings.extend(order::inversion(&view));
        findings.extend(divergence::swapped_sites(job, series));
    }
    let held = (0..graph.meetings.len()).filter(|&k| !graph.meetings[k].waiters.is_empty());
    let waits = held.map(|k| graph.wait(k, |_| true)).collect();
    Diagnosis { findings, waits, standings: standings::of_all(&graph), ..Diagnosis::default() }
}

/// Whether a host has come round to its first unfinished call again. An error at the end of its log
/// then need not be of that call.
fn has_gone_on(rank: &Rank) -> bool {
    let mut rest = rank.entries.iter().skip_while(|entry| entry.is_finished());
    let key = |entry: &Entry| (entry.group, entry.call, entry.peer);
    rest.next().is_some_and(|first| rest.any(|later| key(later) == key(first)))
}

/// Works out what a log's calls can do, first with every favour of NCCL's and then with none.
fn examine_log(job: &mut Job) -> Diagnosis {
    let [granted, withheld] = [Favours::Granted, Favours::Withheld].map(|favours| settle(job, favours));
    let is_stuck = |states: &[Vec<State>]| states.iter().flatten().any(|&state| state != State::Finished);
    let needs_favours = !is_stuck(&granted) && is_stuck(&withheld);
    for (rank, states) in job.ranks.iter_mut().zip(if needs_favours { withheld } else { granted }) {
        rank.entries.iter_mut().zip(states).for_each(|(entry, state)| entry.state = state);
        rank.index(&job.calls);
    }
    let mut diagnosis = examine(job, None);
    let facts = job.log.as_ref().expect("it is a log");
    let doubt = match () {
        () if facts.gap.is_some() => "lines are missing, so calls may have been miscounted",
        () if needs_favours && (facts.trouble.is_empty() || job.ranks.iter().any(has_gone_on)) => {
            "these calls finish if NCCL buffers sends and runs kernels side by side, and a log does not show whether they did"
        }
        () => return diagnosis,
    };
    let is_doubtful = |finding: &Finding| {
        finding.severity == Severity::Error && (facts.gap.is_some() || finding.kind != Kind::Mismatch)
    };
    for finding in diagnosis.findings.iter_mut().filter(|finding| is_doubtful(finding)) {
        *finding = finding.clone().doubt(Severity::Unsure, doubt);
    }
    diagnosis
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
            ..set[0].clone()
        }
        .note(also)
    };
    sets.into_values().map(merge).collect()
}

const HEALTHY_DUMPS: &str = "every recorded call matches and has finished, which does not rule out a hang \
    in creating a group or outside these calls; if the job did hang, run `py-spy dump` on each rank, and \
    look for `new_group` or `init_process_group`";
const HEALTHY_LOGS: &str = "every logged call has its counterparts, which does not show that it finished, \
    nor rule out a hang in a split or outside NCCL; if the job did hang, run `py-spy dump` or `gdb` on each \
    rank, and ask NCCL with `ncclras`";

fn verdict(job: &Job, diagnosis: &Diagnosis) -> (Option<bool>, String) {
    let Diagnosis { culprits, suspects, findings, missing, source, .. } = diagnosis;
    let suspected = if suspects.is_empty() {
        String::new()
    } else {
        format!("; {} {} suspected", ranks(suspects), agree(suspects, "is", "are"))
    };
    let severity = findings.first().map(|finding| finding.severity);
    let trouble = job.log.as_ref().is_some_and(|log| !log.trouble.is_empty() || log.gap.is_some());
    let is_busy = job
        .ranks
        .iter()
        .any(|rank| rank.busy_unseen || rank.entries.iter().any(|entry| !entry.is_finished()));
    let is_unmatched = job.groups.iter().any(|group| group.unaligned);
    let is_level = (0..job.groups.len() as u32).all(|group| {
        let top = job.seats(group).map(|(_, _, seat)| seat.least).max();
        job.seats(group).all(|(_, _, seat)| Some(seat.most) >= top)
    });
    let why = match () {
        () if !culprits.is_empty() => {
            return (
                Some(false),
                format!("the {} {}{suspected}", agree(culprits, "root is", "roots are"), ranks(culprits)),
            );
        }
        () if severity == Some(Severity::Error) => {
            return (Some(false), format!("the {source} do not show whose fault it is{suspected}"));
        }
        () if severity == Some(Severity::Unsure) => {
            format!("the {source} do not show whether the job is stuck, or why{suspected}")
        }
        () if !missing.is_empty() => {
            format!("the others show no fault, but {} left no usable {}", ranks(missing), job.medium())
        }
        () if is_busy || !is_level => "some calls are unfinished, and nothing shows why".to_owned(),
        () if diagnosis.calls == 0 && job.log.is_some() => {
            "the logs have no calls, which take NCCL_DEBUG_SUBSYS=INIT,COLL".to_owned()
        }
        () if diagnosis.calls == 0 => {
            "the dumps have no entries: either recording is off, or they leave out finished calls".to_owned()
        }
        () if is_unmatched => "some calls cannot be matched between ranks".to_owned(),
        () if trouble => {
            "every call has its counterparts, but the logs report errors or lack lines".to_owned()
        }
        () if job.log.is_some() => return (Some(true), HEALTHY_LOGS.to_owned()),
        () => return (Some(true), HEALTHY_DUMPS.to_owned()),
    };
    (None, why)
}

/// Completes the job with what the diagnosis infers, such as unseen members of groups.
pub fn diagnose(job: &mut Job) -> Diagnosis {
    let mut diagnosis = match job.log {
        Some(_) => examine_log(job),
        None => {
            let moving = moment::examine(job);
            examine(job, moving)
        }
    };
    diagnosis.findings = fold(std::mem::take(&mut diagnosis.findings));
    diagnosis.culprits = all_of(&diagnosis.findings, |finding| &finding.ranks);
    diagnosis.suspects = all_of(&diagnosis.findings, |finding| &finding.suspects);
    diagnosis.suspects.retain(|id| diagnosis.culprits.binary_search(id).is_err());
    diagnosis.omitted_findings = diagnosis.findings.len().saturating_sub(MOST_FINDINGS);
    diagnosis.findings.truncate(MOST_FINDINGS);
    for finding in &mut diagnosis.findings {
        finding.victims.retain(|id| diagnosis.culprits.binary_search(id).is_err());
    }

    let membership = |group: &crate::job::Group| Membership {
        name: group.name.clone(),
        desc: group.desc.clone(),
        ranks: group.members.clone(),
        inferred: group.open,
    };
    diagnosis.groups = job.groups.iter().map(membership).collect();
    diagnosis.source = if job.log.is_some() { "logs" } else { "dumps" };
    diagnosis.ranks = job.ranks.len();
    diagnosis.calls = job.ranks.iter().map(|rank| rank.entries.len() as u64).sum();
    diagnosis.missing = job.absent();
    let without_file: Vec<_> =
        job.all_ranks().filter(|(_, rank)| rank.absence == Some(Absence::NoFile)).map(|(id, _)| id).collect();
    let without_file = (!without_file.is_empty())
        .then(|| format!("there is no {} of {}", job.medium(), ranks(&without_file)));
    let logged = job.log.iter().flat_map(|log| &log.trouble).map(|(rank, text)| match rank {
        Some(rank) => format!("rank {rank} logged: {text}"),
        None => format!("a rank logged: {text}"),
    });
    let warnings = without_file.into_iter().chain(job.warnings.iter().cloned()).chain(logged);
    diagnosis.warnings = warnings.map(|message| Warning { message }).collect();
    diagnosis.assumptions = job.assumed.clone();
    if !job.size_known {
        diagnosis.assumptions.push(format!(
            "the job has no rank above {}; its size is not recorded, and `--ranks` gives it",
            job.ranks.len() - 1
        ));
    }
    diagnosis.not_recorded = match &job.log {
        Some(log) if log.groups_guessed => "whether a call finished (so a GPU or link that stopped), host waits, events, source lines, and where groups end",
        Some(_) => "whether a call finished (so a GPU or link that stopped), host waits, events and source lines",
        None if job.ranks.iter().any(|rank| rank.is_gloo) => "roots, operators, split sizes, sends and recvs, the creation of groups, and whether a call failed",
        None => "roots, operators, split sizes, streams, host waits, the creation of groups, and calls on other backends",
    }
    .to_owned();
    (diagnosis.healthy, diagnosis.summary) = verdict(job, &diagnosis);
    diagnosis
}
