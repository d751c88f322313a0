//! Small schedules, judged by the checker and by the property tests' exhaustive explorer.
//!
//! An input's first bytes are edits, and the rest steer the choices of those tests' generator.

#![no_main]

#[path = "../../tests/properties"]
#[allow(dead_code, reason = "the property tests use more of these modules")]
mod properties {
    pub mod dice;
    pub mod generate;
    pub mod oracle;
    pub mod print;
    pub mod product;
    pub mod small;
    pub mod terms;
    pub mod transfer;
}

use properties::*;

const EDIT_BYTES: usize = 12;

/// Moves a call within its rank, or leaves it out. Neither can make bad input.
fn edit(small: &mut small::Small, [kind, from, to]: [usize; 3]) {
    let rank = kind / 8 % small.ranks();
    let program = &mut small.programs[rank];
    if kind % 8 >= 5 && !program.is_empty() {
        let call = program.remove(from % program.len());
        if kind % 8 < 7 {
            program.insert(to % (program.len() + 1), call);
        }
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (edits, choices) = bytes.split_at(bytes.len().min(EDIT_BYTES));
    let mut case = generate::case_from(dice::Dice::loaded(0, choices));
    edits.as_chunks().0.iter().for_each(|bytes| edit(&mut case.small, bytes.map(usize::from)));

    let checked = product::check(&case).unwrap_or_else(|failure| panic!("{failure}\n{case}"));
    if let Some(judgement) = oracle::judge(&case) {
        assert_eq!(
            judgement.answer,
            checked.answer,
            "explorer against checker\n{case}\n{}",
            checked.report()
        );
    }
    let finished = checked.replays().unwrap_or_else(|failure| panic!("{failure}\n{case}"));
    assert!(!finished.contains(&true), "a witness finishes\n{case}");
});
