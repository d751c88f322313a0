//! The README and the manual show what really happens.

use collcheck::Schedule;

use collcheck_test_harness::{collcheck, files, read};

/// The fenced blocks of one language, on all pages.
fn blocks(language: &str) -> Vec<String> {
    let folders = ["docs/guide", "docs/reference", "docs/internals"];
    let pages = folders.iter().flat_map(|folder| files(folder, "md")).chain(["README.md".into()]).map(read);
    let of_page = |page: String| {
        let fenced = page.split("```").skip(1).step_by(2);
        fenced
            .filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n').map(str::to_owned))
            .collect::<Vec<_>>()
    };
    let blocks: Vec<_> = pages.flat_map(of_page).collect();
    assert!(!blocks.is_empty(), "no `{language}` blocks");
    blocks
}

#[test]
fn commands_print_what_the_pages_say() {
    for block in blocks("console") {
        let (command, expected) = block.split_once('\n').unwrap();
        let args = command
            .strip_prefix("$ collcheck ")
            .or(command.strip_prefix("$ cargo run --release -- "))
            .unwrap();
        assert_eq!(collcheck(&args.split(' ').collect::<Vec<_>>(), "").stdout, expected, "{command}");
    }
}

#[test]
fn schedules_on_the_pages_are_safe() {
    for block in blocks("sched") {
        Schedule::parse(&block).unwrap().check().unwrap().assert_verdict(collcheck::Verdict::Safe);
    }
}
