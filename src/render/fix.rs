//! What `fix` did, as text and as JSON.

use std::path::Path;

use collcheck_sim::text::{count, printable};
use serde::Serialize;
use serde_json::json;
use similar::TextDiff;

use super::json::FORMAT;
use crate::Fix;

/// Empty unless the schedule is now safe.
fn diff(fix: &Fix) -> String {
    if fix.text().is_none() {
        return String::new();
    }
    let diff = TextDiff::from_lines(&fix.before, &fix.fixed.text);
    diff.unified_diff().context_radius(2).header(&printable(&fix.name), "repaired").to_string()
}

fn notes(fix: &Fix) -> Vec<String> {
    let mut notes = Vec::new();
    if fix.text().is_some() {
        if fix.fixed.is_written_out {
            notes.push(
                "a repair could not be made in the text, so each rank's calls are written out".to_owned(),
            );
        }
        notes.extend_from_slice(&fix.fixed.notes);
    }
    if fix.is_of_a_program && !fix.repairs().is_empty() {
        notes.push("make these edits in the program, and record it again".to_owned());
    }
    notes
}

pub(crate) fn text(fix: &Fix) -> String {
    let mut lines = Vec::new();
    // The lines of a recording are not the user's, and the repairs name the program's.
    if !fix.is_of_a_program {
        lines.extend(diff(fix).lines().map(printable));
    }
    if !lines.is_empty() {
        lines.push(String::new());
    }
    let repairs = count(fix.repairs().len() as u64, "repair");
    lines.push(match (&fix.fixed.obstacle, fix.repairs().len()) {
        (None, 0) => "safe: it needs no repair".to_owned(),
        (None, _) => format!("safe after {repairs}:"),
        (Some(obstacle), 0) => format!("not repaired: {obstacle}"),
        (Some(obstacle), _) => format!("not repaired: {obstacle}\nthat is after {repairs}:"),
    });
    lines.extend(
        fix.repairs().iter().zip(1..).map(|(repair, number)| format!("  {number}. {}", repair.summary)),
    );
    lines.extend(notes(fix).iter().map(|note| format!("  note: {note}")));
    lines.join("\n") + "\n"
}

pub(crate) fn json(fix: &Fix, out: Option<&Path>) -> impl Serialize {
    json!({
        "format": FORMAT,
        "fixed": fix.text().is_some(),
        "file": out.filter(|_| fix.text().is_some()).map(Path::to_string_lossy),
        "text": fix.text(),
        "diff": diff(fix),
        "repairs": fix.repairs(),
        "written_out": fix.fixed.is_written_out,
        "notes": notes(fix),
        "undecided": fix.fixed.obstacle,
    })
}
