//! The migration of recordings and imports whose facts stand only in the comments at their top.
//!
//! Such a file has a heading and no `made_from`. It gets the statements that it would be written
//! with today.

use super::{Ast, Stmt, Term};
use crate::limits;

/// How a comment starts and what it holds, if it says that calls are missing.
const GAPS: [(&str, &str); 4] = [
    ("Note: the recording of ", " stops"),
    ("Note: ", "so the rest of its calls are missing"),
    ("Assumed: ", "as a schedule has no room for them"),
    ("Assumed: ", ", and no other call"),
];

pub(super) fn migrate(text: &str, ast: &mut Ast) {
    let mut comments = text
        .lines()
        .map_while(|line| line.strip_prefix("# "))
        .map(|line| line.trim_end().trim_end_matches('.'));
    let Some(source) = comments.next().and_then(source) else { return };
    let stated = ast.body.iter().enumerate().find_map(|(at, stmt)| match &stmt.node {
        Stmt::Ranks(size) => match size.node {
            Term::Int(ranks) => Some((at, u32::try_from(ranks).ok()?)),
            _ => None,
        },
        _ => None,
    });
    let is_current = ast.body.iter().any(|stmt| matches!(stmt.node, Stmt::MadeFrom { .. }));
    let Some((at, ranks)) = stated.filter(|_| !is_current) else { return };
    let is_gap =
        |line: &&str| GAPS.iter().any(|(start, part)| line.starts_with(start) && line.contains(part));
    let gaps = comments
        .filter(is_gap)
        .filter_map(|line| Some(Stmt::Incomplete(within_limit(line.split_once(": ")?.1))));
    let statements = std::iter::once(Stmt::MadeFrom { source: within_limit(&source), ranks }).chain(gaps);
    ast.body.splice(at + 1..at + 1, statements.map(Into::into));
}

/// The whole form must fit, so that a remark of the user's own is not taken for a heading.
fn source(heading: &str) -> Option<String> {
    if let Some(rest) = heading.strip_prefix("Recorded from ") {
        return Some(format!("a recording of {}", rest.rsplit_once(" on CPUs, with PyTorch ")?.0));
    }
    let source = heading.strip_prefix("Imported from ")?;
    let (what, size) = source.rsplit_once(" of ")?;
    let is_known = matches!(what, "the dumps" | "the logs") || what.ends_with(", a pipeline");
    (is_known && size.starts_with(|c: char| c.is_ascii_digit())).then(|| source.to_owned())
}

/// As much of `text` as a statement can hold.
pub fn within_limit(text: &str) -> String {
    text[..text.floor_char_boundary(limits::TEXT_BYTES)].to_owned()
}
