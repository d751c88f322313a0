//! The readers of logs and output, on the cases of `tests/logs` with their lines and numbers disturbed.

use std::path::Path;

use collcheck_trace::diagnose::diagnose;
use collcheck_trace::input::{Input, read_memory};

use crate::property::seeds;
use crate::simulation::Dice;

fn texts(folder: &Path, found: &mut Vec<String>) {
    let mut paths: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    for path in paths {
        if path.is_dir() {
            texts(&path, found);
        } else {
            found.extend(std::fs::read_to_string(path));
        }
    }
}

fn disturb(dice: &mut Dice, line: &str, other: &str) -> String {
    const NUMBERS: [&str; 9] =
        ["0", "1", "3", "-1", "64", "", "-2147483648", "4294967295", "18446744073709551615"];
    let at = line.floor_char_boundary(dice.below(line.len() + 1));
    let (start, rest) = line.split_at(at);
    match dice.below(8) {
        0 => String::new(),
        1 => format!("{start}\n"),
        2 => format!("{start}{}", &other[other.floor_char_boundary(dice.below(other.len() + 1))..]),
        3 => format!("{line}{other}"),
        4 => format!("{start}{}{rest}", dice.pick(&["é", "[", "\x1b[", "{", "}", ": ", "\n"])),
        _ => {
            let (words, rest) = rest.split_at(rest.find(|c: char| c.is_ascii_digit()).unwrap_or(0));
            format!(
                "{start}{words}{}{}",
                dice.pick(&NUMBERS),
                rest.trim_start_matches(|c: char| c.is_ascii_digit())
            )
        }
    }
}

#[test]
fn disturbed_output_causes_no_panic_and_names_only_ranks_of_the_job() {
    let mut folders: Vec<_> =
        std::fs::read_dir("tests/logs").unwrap().map(|it| it.unwrap().path().join("input")).collect();
    folders.sort();
    let case = |folder: &std::path::PathBuf| {
        let mut found = Vec::new();
        texts(folder, &mut found);
        found
    };
    let cases: Vec<_> = folders.iter().filter(|folder| folder.is_dir()).map(case).collect();
    let lines: Vec<_> = cases.iter().flatten().flat_map(|text| text.split_inclusive('\n')).collect();
    let mut diagnosed = 0;
    for seed in seeds(600) {
        let dice = &mut Dice::new(seed);
        let (rarity, mut files) = (dice.pick(&[2, 8, 40]), Vec::new());
        for _ in 0..1 + dice.below(2) {
            for text in &cases[dice.below(cases.len())] {
                let line = |line: &str| {
                    let other = dice.pick(&lines);
                    if dice.below(rarity) == 0 { disturb(dice, line, other) } else { line.to_owned() }
                };
                let text: String = text.split_inclusive('\n').map(line).collect();
                files.push((format!("log_{}", files.len()), text.into_bytes()));
            }
        }
        let outcome = std::panic::catch_unwind(|| {
            let Ok(Input::Job(mut job)) = read_memory(&files, None) else { return 0 };
            let found = diagnose(&mut job);
            assert!(found.culprits.is_empty() || found.healthy == Some(false));
            assert!(found.missing.is_empty() || found.healthy != Some(true));
            let findings =
                found.findings.iter().flat_map(|it| it.ranks.iter().chain(&it.suspects).chain(&it.victims));
            let standings = found.standings.iter().flat_map(|it| &it.ranks);
            assert!(findings.chain(standings).all(|&rank| (rank as usize) < found.ranks));
            1
        });
        diagnosed +=
            outcome.unwrap_or_else(|_| panic!("seed {seed}: {:?}", crate::files::folder(&files).keep()));
    }
    assert!(2 * diagnosed > seeds(600).count(), "only {diagnosed} were read");
}
