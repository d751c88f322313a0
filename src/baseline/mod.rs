//! Known findings that are accepted, so that only new ones fail.

mod file;

use std::collections::BTreeSet;
use std::sync::Arc;

use collcheck_sim::IndexMap;
use collcheck_sim::text::count;
use collcheck_verify::repair::past;
use collcheck_verify::{Site, Sites};

use crate::{CheckOptions, Error, Finding, FindingKind, Report, Schedule, Verdict};
pub(crate) use file::{Entry, parse, to_json};

/// Each takes a check, and accepts a few races or mends one other finding.
const MOST_ROUNDS: usize = 256;

pub(crate) struct Baseline {
    pub entries: Vec<Entry>,
    /// Whether it is being written, and so takes in whatever is found.
    pub accepts_all: bool,
}

/// What has been accepted in one schedule: each entry, with the findings that it stands for.
#[derive(Default)]
struct Accepted(IndexMap<file::Key, (String, BTreeSet<Sites>)>);

impl Baseline {
    /// What it has accepted in any of them. It is sorted, so that their order does not matter.
    pub fn met(&self, reports: &[&mut Report]) -> Vec<Entry> {
        let mut met = Vec::from_iter(reports.iter().flat_map(|report| report.accepted.clone()));
        met.sort_by(|a, b| (&a.key, b.count, &a.message).cmp(&(&b.key, a.count, &b.message)));
        met.dedup_by(|a, b| a.key == b.key);
        met.iter_mut().for_each(|it| it.reason = self.entry(&it.key).and_then(|old| old.reason.clone()));
        met
    }

    fn entry(&self, key: &file::Key) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.key == *key)
    }

    /// The verdict and the findings are of what is left. With `is_cut_short`, hangs mean nothing and are
    /// left as they are.
    pub fn check(
        &self,
        schedule: &Schedule,
        options: &CheckOptions,
        is_cut_short: bool,
    ) -> Result<Report, Error> {
        let mut accepted = Accepted::default();
        let mut report = self.pass_known(schedule, options, is_cut_short, &mut accepted)?;
        let entry = |(key, (message, findings)): (_, (_, BTreeSet<_>))| Entry {
            key,
            count: findings.len(),
            message,
            reason: None,
        };
        let entries = Vec::from_iter(accepted.0.into_iter().map(entry));
        if let findings @ 1.. = entries.iter().map(|entry| entry.count as u64).sum() {
            let findings = count(findings, "known finding");
            report.judgement.assumptions.push(format!("no harm comes of {findings} in the baseline"));
        }
        report.accepted = entries;
        Ok(report)
    }

    fn pass_known(
        &self,
        schedule: &Schedule,
        options: &CheckOptions,
        is_cut_short: bool,
        accepted: &mut Accepted,
    ) -> Result<Report, Error> {
        let (mut schedule, mut races, mut has_origins) = (schedule.clone(), BTreeSet::new(), false);
        for round in 1.. {
            let options = CheckOptions { known_races: Some(Arc::new(races.clone())), ..options.clone() };
            let mut report = schedule.check_with(&options)?;
            let Report { judgement, settings, .. } = &report;
            if judgement.findings.is_empty() || (is_cut_short && judgement.verdict != Verdict::Invalid) {
                return Ok(report);
            }
            let (program, ast, source) = (schedule.expand()?, &schedule.ast, &schedule.document.source);
            let (mut known, mut new, races_before) = (Vec::new(), Vec::new(), races.len());
            for finding in &judgement.findings {
                let sites = Site::of_finding(&program, source, finding);
                if !self.accepts(finding, &sites, accepted) {
                    new.push(finding.clone());
                    continue;
                }
                known.push(finding);
                races.extend((finding.kind == FindingKind::Race).then_some(sites));
            }
            let Some(first) = known.first() else { return Ok(report) };
            if round < MOST_ROUNDS && races.len() > races_before {
                continue;
            }
            // The findings of a crash that was tried are of other calls than the schedule's.
            if round < MOST_ROUNDS && judgement.crashes.is_empty() {
                let name = &schedule.document.name;
                let copy = (!has_origins).then(|| past::with_origins(ast, source, name)).flatten();
                has_origins = true;
                if let Some(text) = copy.or_else(|| past::mended(ast, source, settings, judgement, &known)) {
                    schedule = Schedule::read(name, &text)?;
                    continue;
                }
            }
            let hidden = format!(
                "a finding in the baseline may hide others, and no repair was found to look past it: {}",
                first.message
            );
            let judgement = &mut report.judgement;
            judgement.undecided = Some(hidden);
            if new.is_empty() {
                report.give_no_answer();
            } else {
                judgement.findings = new;
            }
            return Ok(report);
        }
        unreachable!("the last round returns")
    }

    /// An entry accepts as many findings that read alike as its `count`.
    fn accepts(&self, finding: &Finding, sites: &Sites, accepted: &mut Accepted) -> bool {
        let key = file::Key::new(finding, sites);
        let most =
            if self.accepts_all { usize::MAX } else { self.entry(&key).map_or(0, |entry| entry.count) };
        if most == 0 {
            return false;
        }
        let (_, findings) =
            accepted.0.entry(key).or_insert_with(|| (finding.message.clone(), BTreeSet::new()));
        findings.contains(sites) || (findings.len() < most && findings.insert(sites.clone()))
    }
}
