//! Names of the schedule language for whatever a recorder calls things.

use collcheck_sim::syntax::{Term, parse_expr};
use rustc_hash::{FxHashMap, FxHashSet};

const MOST_CHARACTERS: usize = 40;

/// The names of one sort of thing.
#[derive(Default)]
pub(super) struct Names {
    taken: FxHashSet<String>,
    /// The last number that each stem was given.
    numbers: FxHashMap<String, u32>,
    given: FxHashMap<String, String>,
}

impl Names {
    pub fn reserving(name: &str) -> Self {
        Self { taken: FxHashSet::from_iter([name.to_owned()]), ..Self::default() }
    }

    /// A name like `text` that nothing else has: `x`, then `x_2`.
    pub fn fresh(&mut self, text: &str) -> String {
        let words: Vec<_> =
            text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
        let mut stem = words.join("_");
        stem.truncate(MOST_CHARACTERS);
        if !stem.starts_with(|c: char| c.is_ascii_alphabetic()) {
            stem.insert(0, 'x');
        }
        let mut name = stem.clone();
        while !self.taken.insert(name.clone()) {
            let number = self.numbers.entry(stem.clone()).or_insert(1);
            *number += 1;
            name = format!("{stem}_{number}");
        }
        name
    }

    /// The same, but a text with indices, such as `activation[2][0]`, stays as it is the first time.
    pub fn fresh_or_indexed(&mut self, text: &str) -> String {
        let is_indexed = text.ends_with(']')
            && parse_expr(text).is_ok_and(|expr| is_name(&expr.node) && expr.to_string() == text);
        if is_indexed && self.taken.insert(text.to_owned()) { text.to_owned() } else { self.fresh(text) }
    }

    /// The same name for the same text.
    pub fn of(&mut self, text: &str) -> String {
        if let Some(name) = self.given.get(text) {
            return name.clone();
        }
        let name = self.fresh_or_indexed(text);
        self.given.insert(text.to_owned(), name.clone());
        name
    }
}

fn is_name(term: &Term) -> bool {
    match term {
        Term::Index(base, index) => is_name(&base.node) && matches!(index.node, Term::Int(_)),
        other => matches!(other, Term::Name(_)),
    }
}
