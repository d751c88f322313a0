//! Walks every interleaving that a set of rules allows.
//!
//! No move of `State` is assumed to commute with another, and states are
//! compared whole, so nothing here rests on the product's reductions.

use std::collections::HashSet;
use std::hash::{BuildHasherDefault, Hasher};

use super::rules::Rules;
use super::state::State;

/// The ways in which some run ends.
#[derive(Clone, Copy, Default)]
pub struct Ends {
    pub finished: bool,
    pub stuck: bool,
}

/// Takes each state that it visits out of `budget`; `None` if that runs out.
pub fn ends(rules: &Rules, budget: &mut usize) -> Option<Ends> {
    let mut ends = Ends::default();
    let mut visited: HashSet<State, BuildHasherDefault<Mixer>> = HashSet::default();
    let mut open = vec![State::first(rules)];
    let mut next = Vec::new();
    while let Some(state) = open.pop().filter(|_| !(ends.finished && ends.stuck)) {
        *budget = budget.checked_sub(1)?;
        state.moves(rules, &mut next);
        if next.is_empty() {
            let done = state.is_finished(rules);
            ends.finished |= done;
            ends.stuck |= !done;
        }
        open.extend(next.drain(..).filter(|state| visited.insert(*state)));
    }
    Some(ends)
}

/// The default hasher would take most of the explorer's time.
#[derive(Default)]
struct Mixer(u64);

impl Hasher for Mixer {
    fn write(&mut self, bytes: &[u8]) {
        let (words, rest) = bytes.as_chunks();
        for word in words {
            self.write_u64(u64::from_le_bytes(*word));
        }
        self.write_u64(rest.iter().fold(0, |word, &byte| word << 8 | u64::from(byte)));
    }

    fn write_u64(&mut self, word: u64) {
        self.0 = (self.0 ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}
