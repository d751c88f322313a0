//! Findings and errors in the manner of rustc.

use std::ops::Range;

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};
use anstream::adapter::strip_str;
use collcheck_sim::text::{count, ranks};
use collcheck_sim::{IndexMap, Problem, WorldRank};

use super::stacks::Parting;
use super::{Document, Style};
use crate::{CrashPoints, Error, Favour, Finding, Place, Report, Verdict};

/// Source lines are cut to this, whatever the terminal, so that output repeats.
const WIDTH: usize = 160;

pub(super) fn render(group: Group<'_>, style: Style) -> String {
    let renderer = if style == Style::Coloured { Renderer::styled() } else { Renderer::plain() };
    renderer.term_width(WIDTH).render(&[group]) + "\n"
}

pub(crate) fn error(error: &Error, style: Style) -> String {
    let problems =
        error.problems.iter().map(|each| problem(error.document.as_deref(), each, Level::ERROR, style));
    problems.collect::<Vec<_>>().join("\n")
}

pub(crate) fn warnings(document: &Document, warnings: &[Problem], style: Style) -> String {
    warnings.iter().map(|warning| problem(Some(document), warning, Level::WARNING, style) + "\n").collect()
}

/// Messages quote the input, which may be long, or hold what a terminal would obey.
fn quoted(text: &str) -> String {
    const MOST_CHARACTERS: usize = 600;
    let text = strip_str(text).to_string();
    let end = text.char_indices().nth(MOST_CHARACTERS).map_or(text.len(), |(end, _)| end);
    format!("{}{}", &text[..end], if end < text.len() { "..." } else { "" })
}

/// Adds the marked lines of `document`. The first mark is the main one.
pub(super) fn quote<'a>(
    group: Group<'a>,
    document: &'a Document,
    marks: Vec<(Range<usize>, Option<String>)>,
) -> Group<'a> {
    // Laying out text costs time and memory for every byte, shown or not.
    const MOST_BYTES: usize = 4 << 20;
    let Some(all) =
        marks.iter().map(|mark| mark.0.clone()).reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
    else {
        return group;
    };
    let (line, lines) = document.source.lines_around(all);
    if lines.len() > MOST_BYTES {
        return match marks.len() {
            1 => group.element(Origin::path(document.heading()).line(line)),
            _ => marks.into_iter().fold(group, |group, mark| quote(group, document, vec![mark])),
        };
    }
    let annotations = marks.into_iter().enumerate().map(|(k, (bytes, label))| {
        let kind = if k == 0 { AnnotationKind::Primary } else { AnnotationKind::Context };
        kind.span(bytes.start - lines.start..bytes.end - lines.start).label(label)
    });
    let snippet = Snippet::source(&document.source.text()[lines.clone()]).line_start(line);
    group.element(snippet.path(document.heading()).annotations(annotations))
}

fn problem(document: Option<&Document>, problem: &Problem, level: Level<'static>, style: Style) -> String {
    let mut group = Group::with_title(level.primary_title(quoted(&problem.message)));
    group = match (document, problem.span) {
        (Some(document), Some(span)) => quote(group, document, vec![(span.range(), problem.context.clone())]),
        (Some(document), None) => group.element(Origin::path(document.heading())),
        (None, _) => group,
    };
    render(group.elements(problem.help.iter().map(|help| Level::HELP.message(quoted(help)))), style)
}

pub(crate) fn label(place: &Place) -> String {
    if place.context.is_empty() {
        place.label.clone()
    } else {
        format!("{} ({})", place.label, place.context.join(", "))
    }
}

/// Adds the lines of the user's own program that the places' `at` attributes name.
fn origins<'a>(mut group: Group<'a>, finding: &'a Finding) -> Group<'a> {
    let mut lines: IndexMap<&crate::Origin, Vec<String>> = IndexMap::default();
    for place in &finding.places {
        place.origin.iter().for_each(|origin| lines.entry(origin).or_default().push(label(place)));
    }
    for (k, (origin, labels)) in lines.into_iter().enumerate() {
        let kind = if k == 0 { AnnotationKind::Primary } else { AnnotationKind::Context };
        group = match (&origin.code, origin.line) {
            (Some(code), Some(line)) => {
                let marks = labels.into_iter().map(|label| kind.span(0..code.len()).label(label));
                group.element(
                    Snippet::source(code).line_start(line as usize).path(&origin.file).annotations(marks),
                )
            }
            _ => group
                .element(Origin::path(origin.to_string()))
                .elements(labels.into_iter().map(|label| Level::NOTE.no_name().message(label))),
        };
    }
    group
}

pub(crate) fn title(finding: &Finding) -> String {
    match finding.without.as_slice() {
        [] => finding.message.clone(),
        without => format!("{}; this hangs without {}", finding.message, favours(without)),
    }
}

pub(crate) fn finding(document: &Document, finding: &Finding, level: Level<'static>, style: Style) -> String {
    let own = finding.places.iter().filter(|place| place.origin.is_none());
    let marks = own.map(|place| (place.bytes.clone(), Some(label(place)))).collect();
    let title = title(finding);
    let waits = finding.cycle.iter().enumerate().map(|(k, wait)| {
        let which = if k > 0 { ", which" } else { "" };
        format!("\n  rank {}'s {}{which} {}", wait.rank, wait.call, wait.reason)
    });
    let cycle = finding.cycle.first().map(|_| format!("the cycle:{} the first", waits.collect::<String>()));
    let story =
        finding.story.iter().fold("how it happens:".to_owned(), |text, event| format!("{text}\n  {event}"));
    let notes = (!finding.story.is_empty())
        .then_some(story)
        .into_iter()
        .chain(cycle)
        .chain(Parting::of(finding).filter(Parting::says_more).map(|parting| parting.text()))
        .chain(finding.notes.iter().cloned());
    let group = origins(Group::with_title(level.primary_title(title).id(finding.kind.name())), finding);
    let group = quote(group, document, marks)
        .elements(notes.map(|note| Level::NOTE.message(note)))
        .element(Level::HELP.message(&finding.help));
    render(group, style) + "\n"
}

pub(crate) fn favours(set: &[Favour]) -> String {
    set.iter().map(|favour| format!("`{favour}`")).collect::<Vec<_>>().join(" and ")
}

fn crashes(stretches: &[CrashPoints]) -> String {
    const MOST_STRETCHES: usize = 12;
    let points = stretches.iter().map(|stretch| stretch.points as u64).sum();
    let mut text = format!("a crash was tried at {}:\n", count(points, "point"));
    for stretch in stretches.iter().take(MOST_STRETCHES) {
        let waiting: Vec<_> = stretch.waiting.iter().copied().map(WorldRank).collect();
        let result = match stretch.verdict {
            Verdict::Safe => "nobody is left waiting".to_owned(),
            Verdict::Hangs => format!("leaves {} waiting", ranks(&waiting)),
            _ if waiting.is_empty() => "no answer".to_owned(),
            _ => format!("can leave {} waiting", ranks(&waiting)),
        };
        text += &match stretch.points {
            1 => format!("  {}: {result}\n", stretch.first),
            _ => format!("  from {} to {}: {result}\n", stretch.first, stretch.last),
        };
    }
    if stretches.len() > MOST_STRETCHES {
        text += "  and so on; `--format json` has them all\n";
    }
    if stretches.is_empty() { String::new() } else { text + "\n" }
}

pub(crate) fn report(report: &Report, style: Style) -> String {
    let judgement = &report.judgement;
    let mut text = warnings(&report.document, &report.warnings, style);
    text.extend(report.findings().iter().map(|each| finding(&report.document, each, Level::ERROR, style)));
    if judgement.omitted_findings > 0 {
        text += &format!("{} not shown\n\n", count(judgement.omitted_findings as u64, "more finding"));
    }
    text + &verdict(report)
}

/// The line that gives the verdict, then what it rests on.
pub(crate) fn verdict(report: &Report) -> String {
    let (judgement, mut text) = (&report.judgement, String::new());
    let sets: Vec<_> = report.hangs_without().iter().map(|set| favours(set)).collect();
    let claim = match report.verdict() {
        Verdict::Safe => "no run can get stuck".to_owned(),
        Verdict::Hangs => "every run gets stuck".to_owned(),
        Verdict::MayHang if sets == [""] => {
            let cause =
                if report.witnesses()[0].0.adds_crash() { "after some crashes" } else { "in some orders" };
            format!("it gets stuck {cause}, even with all favours")
        }
        Verdict::MayHang => format!("it gets stuck without {}", sets.join(", or without ")),
        Verdict::Invalid => "NCCL promises nothing for it".to_owned(),
        _ => "no answer".to_owned(),
    };
    let size = format!("{}, {}", count(report.ranks as u64, "rank"), count(report.calls, "call"));
    let size =
        judgement.slots.iter().fold(size, |size, &slots| format!("{size}, {}", count(slots.into(), "slot")));
    text += &crashes(report.crashes());
    text += &format!("{}: {claim} ({size})\n", report.verdict());
    text.extend(judgement.slots_needed.map(|slots| match slots {
        1 => "  it needs 1 slot: its kernels may start in any order\n".to_owned(),
        _ => format!("  it needs {slots} slots; `--slots {}` shows the hang with fewer\n", slots - 1),
    }));
    text.extend(judgement.undecided.iter().map(|reason| format!("  {reason}\n")));
    if report.verdict() == Verdict::Safe && report.settings.assumed.iter().next().is_none() {
        text += "  assumed: no favour (buffering, concurrency or async-host)\n";
    }
    text.extend(judgement.assumptions.iter().map(|assumption| format!("  assumed: {assumption}\n")));
    text
}
