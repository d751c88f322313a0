//! The README and the manual show what really happens.

mod commands;
mod links;

use std::path::{Path, PathBuf};

use collcheck::{Favour, Report, Schedule, Verdict};
use collcheck_test_harness::{files, read};

fn pages() -> Vec<PathBuf> {
    let folders = ["docs", "docs/guide", "docs/reference", "docs/internals"];
    let manual = folders.iter().flat_map(|folder| files(folder, "md"));
    manual.chain(["README.md".into(), "CHANGELOG.md".into()]).collect()
}

/// A fenced block, such as one that starts with `python title=train.py`.
struct Block {
    language: String,
    /// The file that the reader is told to save it as.
    title: Option<String>,
    text: String,
}

fn blocks(page: &Path) -> Vec<Block> {
    let block = |fenced: &str| {
        let (head, text) = fenced.split_once('\n').unwrap();
        let (language, title) = match head.split_once(" title=") {
            Some((language, title)) => (language, Some(title.to_owned())),
            None => (head, None),
        };
        Block { language: language.to_owned(), title, text: text.to_owned() }
    };
    read(page).split("```").skip(1).step_by(2).map(block).collect()
}

/// As the manual's `# expect:` lines have it, such as `may-hang without buffering` or `invalid (race)`.
fn outcome(report: &Report) -> String {
    let sets = report.hangs_without();
    match report.verdict() {
        Verdict::MayHang if !sets[0].is_empty() => {
            let names =
                |set: &Vec<Favour>| Vec::from_iter(set.iter().map(|favour| favour.name())).join(" and ");
            format!("may-hang without {}", Vec::from_iter(sets.iter().map(names)).join(", or without "))
        }
        Verdict::Invalid => format!("invalid ({})", report.findings()[0].kind.name()),
        verdict => verdict.to_string(),
    }
}

#[test]
fn schedules_are_safe_unless_they_expect_otherwise() {
    let mut checked = 0;
    for page in pages() {
        for Block { text, .. } in blocks(&page).iter().filter(|block| block.language == "sched") {
            let expected = text.lines().find_map(|line| line.strip_prefix("# expect: ")).unwrap_or("safe");
            let report = Schedule::parse(text).and_then(|schedule| schedule.check());
            let report = report.unwrap_or_else(|error| panic!("{}:\n{text}\n{error}", page.display()));
            assert_eq!(outcome(&report), expected, "{}:\n{text}\n{report}", page.display());
            checked += 1;
        }
    }
    assert!(checked > 0);
}
