//! Holds the checker to the property tests' explorer.
//!
//! An input's first bytes are edits, and the rest steer the choices of a generator of those tests.

use collcheck_properties::{dice, laws, small, terms};

const EDIT_BYTES: usize = 12;

/// Moves a call within its rank, or leaves it out.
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

pub fn compare(bytes: &[u8], generator: fn(dice::Dice) -> terms::Case) {
    let (edits, choices) = bytes.split_at(bytes.len().min(EDIT_BYTES));
    let mut case = generator(dice::Dice::loaded(0, choices));
    edits.as_chunks().0.iter().for_each(|bytes| edit(&mut case.small, bytes.map(usize::from)));
    case.small.tidy();
    for law in [laws::verdict_is_the_oracles, laws::witnesses_get_stuck] {
        law(&case, 0).unwrap_or_else(|failure| panic!("{failure}\n{case}"));
    }
}
