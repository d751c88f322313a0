//! Every link within the repository leads to a file, and to a heading if it names one.

use std::path::Path;

use collcheck_test_harness::read;

use super::pages;

/// The page without its fenced blocks.
fn prose(page: &Path) -> String {
    read(page).split("```").step_by(2).collect()
}

/// The links' targets, except those on the web.
fn targets(page: &Path) -> Vec<String> {
    let outside_code: String = prose(page).split('`').step_by(2).collect();
    let targets = outside_code.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
    targets.filter(|target| !target.starts_with("https://")).map(str::to_owned).collect()
}

/// The anchors that GitHub gives the page's headings.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.chars().filter(|&letter| letter.is_alphanumeric() || "-_".contains(letter)).collect()
    };
    prose(page).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn links_lead_somewhere() {
    let mut broken = Vec::new();
    for page in pages() {
        for target in targets(&page) {
            let (file, anchor) = target.split_once('#').unwrap_or((&target, ""));
            let file = if file.is_empty() { page.clone() } else { page.parent().unwrap().join(file) };
            if !(file.exists() && (anchor.is_empty() || anchors(&file).iter().any(|it| it == anchor))) {
                broken.push(format!("{}: {target}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_index_lists_every_page() {
    let listed = targets("docs/README.md".as_ref());
    for page in pages().iter().filter_map(|page| page.to_str()?.strip_prefix("docs/")) {
        assert!(page == "README.md" || listed.iter().any(|target| target == page), "{page}");
    }
}
