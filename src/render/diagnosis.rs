//! A diagnosis as text that fits one screen whatever the job's size, and as JSON.

use annotate_snippets::{Group, Level, Origin};
use collcheck_sim::text::count;
use collcheck_trace::diagnose::{Diagnosis, Finding, Severity, Warning};
use serde::Serialize;

use super::Style;
use super::text::render;

/// Further findings get their title alone once the text is this long.
const FULL_LINES: usize = 26;
/// Of each list: titles, steps of a chain, standings, warnings.
const MOST_ITEMS: usize = 4;

pub(crate) fn json(diagnosis: &Diagnosis) -> impl Serialize {
    #[derive(Serialize)]
    struct Versioned<'a> {
        format: u32,
        #[serde(flatten)]
        diagnosis: &'a Diagnosis,
    }
    Versioned { format: super::json::FORMAT, diagnosis }
}

/// The first few lines and the last, unless `all` are wanted.
fn abridged(mut lines: Vec<String>, all: bool, noun: &str) -> Vec<String> {
    if !all && lines.len() > MOST_ITEMS + 1 {
        let gap = MOST_ITEMS - 1..lines.len() - 1;
        lines.splice(gap.clone(), [format!("... {}", count(gap.len() as u64, &format!("more {noun}")))]);
    }
    lines
}

fn title(finding: &Finding) -> Group<'_> {
    let level = match finding.severity {
        Severity::Error => Level::ERROR,
        Severity::Unsure => Level::WARNING.with_name("unsure"),
        Severity::Warning => Level::WARNING,
    };
    Group::with_title(level.primary_title(&finding.message).id(finding.kind.name()))
}

fn finding(finding: &Finding, all: bool, style: Style) -> String {
    // The other places are named in the chain and the notes.
    let origin = finding
        .places
        .first()
        .map(|place| Origin::path(format!("{}:{}", place.location.file, place.location.line)));
    let steps = abridged(finding.chain.iter().map(|wait| wait.text.clone()).collect(), all, "step");
    let held = count(finding.victims.len() as u64, "rank");
    let chain = match &steps[..] {
        [] => None,
        // The title has said it.
        [_] if finding.chain[0].waits_for.is_empty()
            && finding.victims.iter().all(|rank| finding.chain[0].ranks.contains(rank)) =>
        {
            None
        }
        [only] if finding.victims.iter().all(|rank| finding.chain[0].ranks.contains(rank)) => {
            Some(only.clone())
        }
        _ if finding.is_cycle => Some(format!("the cycle:\n  {}", steps.join("\n  "))),
        _ => Some(format!("the chain of waits, which holds up {held}:\n  {}", steps.join("\n  "))),
    };
    let told = |line: u64| chain.iter().chain(&finding.notes).any(|text| text.contains(&format!(":{line}")));
    let places = finding.places.iter().skip(1).filter(|place| !told(place.location.line));
    let places =
        places.map(|place| format!("{}: {}:{}", place.label, place.location.file, place.location.line));
    let notes: Vec<_> = places.chain(chain.clone()).chain(finding.notes.iter().cloned()).collect();
    let notes = notes.into_iter().map(|note| Level::NOTE.message(note));
    let has_place = origin.is_some();
    let group = title(finding).elements(origin).elements(notes).element(Level::HELP.message(&finding.help));
    let text = render(group, style);
    let mut lines: Vec<_> = text.split_inclusive('\n').collect();
    // Without a place, the title is followed by a margin with nothing beside it.
    if !has_place && lines.get(1).is_some_and(|line| line.contains('|') && !line.contains('=')) {
        lines.remove(1);
    }
    lines.concat() + "\n"
}

pub(crate) fn warnings(warnings: &[Warning], all: bool, style: Style) -> String {
    let lines = abridged(warnings.iter().map(|warning| warning.message.clone()).collect(), all, "warning");
    lines
        .into_iter()
        .map(|line| render(Group::with_title(Level::WARNING.primary_title(line)), style))
        .collect()
}

pub(crate) fn text(diagnosis: &Diagnosis, all: bool, style: Style) -> String {
    let mut text = warnings(&diagnosis.warnings, all, style);
    text += if text.is_empty() { "" } else { "\n" };
    let (mut titles, mut omitted) = (0, diagnosis.omitted_findings);
    for (k, each) in diagnosis.findings.iter().enumerate() {
        let full = finding(each, all, style);
        if all || k == 0 || (titles == 0 && text.lines().count() + full.lines().count() <= FULL_LINES) {
            text += &full;
        } else if titles < MOST_ITEMS {
            text += &render(title(each), style);
            titles += 1;
        } else {
            omitted += 1;
        }
    }
    if titles + omitted > 0 {
        let more = if omitted > 0 {
            format!("{} not shown", count(omitted as u64, "more finding"))
        } else {
            "the above are cut short".to_owned()
        };
        text += &format!("{more}{}\n\n", if all { "" } else { "; `--all` shows everything" });
    }
    text += &format!("{}: {}\n", diagnosis.verdict(), diagnosis.claim());
    let is_open = diagnosis.culprits.is_empty();
    let mut lines = Vec::new();
    if all || (is_open && diagnosis.healthy != Some(true) && text.lines().count() < FULL_LINES - MOST_ITEMS) {
        lines = abridged(
            diagnosis.standings.iter().map(|standing| standing.text.clone()).collect(),
            all,
            "standing",
        );
    }
    lines.extend(diagnosis.assumptions.iter().map(|assumption| format!("assumed: {assumption}")));
    if all || is_open || diagnosis.source == "logs" {
        lines.push(format!("not recorded: {}", diagnosis.not_recorded));
    }
    text.extend(lines.iter().map(|line| format!("  {line}\n")));
    text
}
