//! What `equiv` found, as text and as JSON.

use annotate_snippets::{Group, Level};
use collcheck_sim::text::count;
use collcheck_verify::equiv::Coverage;
use serde::Serialize;
use serde_json::{Value, json};

use super::{Style, json, text};
use crate::{Contents, Difference, DifferenceKind, Equivalence, Verdict};

pub(crate) const SIDES: [&str; 2] = ["first", "second"];
/// This many differences get their source lines, and this many in all get a line.
const MOST_EXPLAINED: usize = 2;
const MOST_LISTED: usize = 12;
const MOST_NAMES: usize = 6;

pub(crate) fn json(equivalence: &Equivalence) -> impl Serialize {
    let comparison = &equivalence.comparison;
    json!({
        "format": json::FORMAT,
        "equivalent": equivalence.equivalent(),
        "summary": summary(equivalence),
        "differences": comparison.differences.iter().map(difference_json).collect::<Vec<_>>(),
        "unexamined": comparison.unexamined,
        "undecided": comparison.undecided,
        "notes": notes(equivalence),
        "may_round_differently": comparison.rounds,
        "buffers": equivalence.buffers,
        "schedules": equivalence.reports.each_ref().map(json::report),
    })
}

fn difference_json(difference: &Difference) -> Value {
    let side = |contents: &Contents| json!({ "holds": contents.holds, "written_by": contents.written_by });
    json!({
        "kind": difference.kind.name(),
        "buffer": difference.buffer,
        "rank": difference.rank,
        "ranks": difference.ranks,
        "start": difference.start,
        "end": difference.end,
        "element": difference.element,
        "message": difference.message,
        "first": side(&difference.first),
        "second": side(&difference.second),
    })
}

pub(crate) fn text(equivalence: &Equivalence, style: Style) -> String {
    let mut out = String::new();
    for (side, report) in equivalence.reports.iter().enumerate() {
        out += &match equivalence.broken().any(|broken| broken == side)
            || (side == 1 && equivalence.adds_hang)
        {
            true => text::report(report, style) + "\n",
            false => text::warnings(&report.document, &report.warnings, style),
        };
    }
    let differences = equivalence.differences();
    out.extend(
        differences.iter().take(MOST_EXPLAINED).map(|difference| explained(equivalence, difference, style)),
    );
    if differences.len() > MOST_EXPLAINED {
        let listed = differences.iter().take(MOST_LISTED).skip(MOST_EXPLAINED);
        out += &listed
            .fold("also:\n".to_owned(), |list, difference| format!("{list}  {}\n", difference.message));
        if differences.len() > MOST_LISTED {
            out += &format!("  and {} more, which `--format json` lists\n", differences.len() - MOST_LISTED);
        }
        out += "\n";
    }
    let lines = equivalence.comparison.undecided.iter().cloned().chain(notes(equivalence));
    lines.fold(out + &summary(equivalence) + "\n", |out, line| format!("{out}  {line}\n"))
}

fn explained(equivalence: &Equivalence, difference: &Difference, style: Style) -> String {
    let mut group = Group::with_title(Level::ERROR.primary_title(&difference.message).id("differs"));
    let (sides, mut notes) = ([&difference.first, &difference.second], Vec::new());
    for side in [1, 0] {
        let Some(place) = &sides[side].written_by else { continue };
        let origin = place.origin.as_ref().map_or(String::new(), |origin| format!(", from {origin}"));
        let mark = (place.bytes.clone(), Some(text::label(place) + &origin));
        group = text::quote(group, &equivalence.reports[side].document, vec![mark]);
        notes.extend(place.description().map(str::to_owned).filter(|note| !notes.contains(note)));
    }
    if difference.kind == DifferenceKind::Contents {
        let Difference { rank, buffer, element, first, second, .. } = difference;
        let note = format!(
            "rank {rank}'s `{buffer}[{element}]` ends up as\n  first:  {}\n  second: {}",
            first.holds, second.holds
        );
        notes.insert(0, note);
    }
    text::render(group.elements(notes.into_iter().map(|note| Level::NOTE.message(note))), style) + "\n"
}

fn names<'a>(all: impl Iterator<Item = &'a String>) -> String {
    let all: collcheck_sim::IndexSet<_> = all.collect();
    let mut shown: Vec<_> = all.iter().take(MOST_NAMES).map(|name| format!("`{name}`")).collect();
    shown.extend((all.len() > MOST_NAMES).then(|| count((all.len() - MOST_NAMES) as u64, "more buffer")));
    let last = shown.pop().unwrap_or_default();
    if shown.is_empty() { last } else { format!("{} and {last}", shown.join(", ")) }
}

/// Why buffers that are the same are no proof, if they are not.
pub(crate) fn uncovered(coverage: &Coverage) -> Option<String> {
    if !coverage.lost_results.is_empty() {
        return Some(format!(
            "the first schedule leaves a result in {}, which the second does not declare; give it one name in both, or \
             choose what to compare with `--buffers`",
            names(coverage.lost_results.iter())
        ));
    }
    coverage.is_idle.then(|| {
        "neither schedule writes a buffer that was compared, so this says nothing of their calls; give them an `out`, \
         with one name in both"
            .to_owned()
    })
}

fn summary(equivalence: &Equivalence) -> String {
    let broken = |side: usize| {
        let how = if equivalence.reports[side].verdict() == Verdict::Hangs { "hangs" } else { "is invalid" };
        format!("the {} schedule {how}", SIDES[side])
    };
    let broken: Vec<_> = equivalence.broken().map(broken).collect();
    let ranks = count(equivalence.reports[0].ranks as u64, "rank");
    match equivalence.equivalent() {
        _ if !broken.is_empty() => {
            format!("not equivalent: {}, so there is no result to compare", broken.join(" and "))
        }
        Some(true) => format!(
            "equivalent: both leave the same in {}, for all inputs ({ranks})",
            names(equivalence.buffers.iter())
        ),
        Some(false) if equivalence.differences().is_empty() => {
            format!("not equivalent: the second schedule can hang where the first cannot ({ranks})")
        }
        Some(false) => {
            let differences = equivalence.differences();
            let buffers = names(differences.iter().map(|difference| &difference.buffer));
            format!(
                "not equivalent: {} in {buffers} ({ranks})",
                count(differences.len() as u64, "difference")
            )
        }
        None => "undecided: no answer".to_owned(),
    }
}

fn notes(equivalence: &Equivalence) -> Vec<String> {
    let comparison = &equivalence.comparison;
    let is_proved = equivalence.equivalent() == Some(true);
    let scratch = &equivalence.coverage.scratch;
    let left_out = (!scratch.is_empty() && is_proved).then(|| {
        format!(
            "not compared: {}, which the first schedule writes and the second does not declare",
            names(scratch.iter())
        )
    });
    let [own, theirs] = equivalence.reports.each_ref().map(|report| report.settings.assumed);
    let added: Vec<_> = theirs.iter().filter(|&favour| !own.contains(favour)).collect();
    let assumed = (!added.is_empty() && is_proved)
        .then(|| format!("only the second schedule assumes {}", text::favours(&added)));
    let rounds = (comparison.rounds && is_proved)
        .then(|| "floats may round differently, since sums and products may be regrouped".to_owned());
    let unexamined = (comparison.unexamined > 0)
        .then(|| format!("{} may differ too", count(comparison.unexamined, "more range")));
    let may_hang = (0..2).filter(|&side| equivalence.reports[side].verdict() == Verdict::MayHang).map(|side| {
        format!("the {} schedule is `may-hang`, so this is about its runs that finish; `collcheck check` says why", SIDES[side])
    });
    left_out
        .into_iter()
        .chain(assumed)
        .chain(rounds)
        .chain(unexamined)
        .chain(may_hang.filter(|_| equivalence.broken().next().is_none() && !equivalence.adds_hang))
        .collect()
}
