//! The smallest schedule so far, and the ways of proposing a smaller one in few tries.

use std::fmt::Display;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use collcheck_sim::program::Program;
use collcheck_sim::syntax::{self, Ast};
use collcheck_sim::{Favours, Source};
use rustc_hash::FxHashSet;

use collcheck_verify::{Settings, Verdict, verdicts};

/// Proposals that `keep` never sees cost time too, so they have a bound of their own.
const PROPOSALS_PER_TRY: usize = 20;

pub(super) struct Search<'k> {
    pub ast: Ast,
    pub program: Program,
    pub tries: usize,
    pub gave_up: bool,
    keep: &'k mut dyn FnMut(&Ast) -> bool,
    most_tries: usize,
    may_be_invalid: bool,
    accepted: usize,
    /// Hashes of texts. A collision would only cost an edit.
    seen: FxHashSet<u64>,
}

/// `None` for bad input.
fn load(source: &Source) -> Option<(Ast, Program)> {
    let ast = syntax::parse(source.text()).ok()?;
    let program = collcheck_sim::expand::expand(&ast).ok()?;
    Some((ast, program))
}

fn is_invalid(program: &Program) -> bool {
    let settings =
        Settings { budget: Some(0), ..Settings::new(Favours::NONE.complement(), Default::default()) };
    verdicts(std::slice::from_ref(program), |_| settings.clone()) == [Verdict::Invalid]
}

impl<'k> Search<'k> {
    /// `None` for bad input.
    pub fn new(ast: &Ast, most_tries: usize, keep: &'k mut dyn FnMut(&Ast) -> bool) -> Option<Self> {
        let source = Source::new(&ast.to_string());
        let (ast, program) = load(&source)?;
        let may_be_invalid = is_invalid(&program);
        let (tries, accepted, seen) = Default::default();
        let mut search =
            Self { ast, program, tries, gave_up: false, keep, most_tries, may_be_invalid, accepted, seen };
        search.is_new(&source);
        Some(search)
    }

    fn is_new(&mut self, source: &Source) -> bool {
        self.seen.insert(BuildHasherDefault::<DefaultHasher>::new().hash_one(source.text()))
    }

    /// Replaces `current` if `candidate` is kept.
    pub fn propose<S: Display>(&mut self, current: &mut S, candidate: S) -> bool {
        let kept = self.judge(&candidate.to_string()).is_some();
        if kept {
            *current = candidate;
        }
        kept
    }

    /// Proposes an edited copy.
    pub fn edit<S: Display + Clone + PartialEq>(
        &mut self,
        current: &mut S,
        edit: impl FnOnce(&mut S),
    ) -> bool {
        if self.gave_up {
            return false;
        }
        let mut candidate = current.clone();
        edit(&mut candidate);
        candidate != *current && self.propose(current, candidate)
    }

    fn judge(&mut self, text: &str) -> Option<()> {
        let source = Source::new(&syntax::parse(text).ok()?.to_string());
        self.is_new(&source).then_some(())?;
        self.gave_up |= self.tries == self.most_tries
            || self.seen.len() > self.most_tries.saturating_mul(PROPOSALS_PER_TRY).saturating_add(1);
        let (ast, program) = (!self.gave_up).then(|| load(&source))??;
        let grows = program.call_count() > self.program.call_count()
            || program.world_size() > self.program.world_size();
        if grows || (!self.may_be_invalid && is_invalid(&program)) {
            return None;
        }
        self.tries += 1;
        (self.keep)(&ast).then(|| (self.ast, self.program, self.accepted) = (ast, program, self.accepted + 1))
    }

    pub fn until_stuck(&mut self, mut passes: impl FnMut(&mut Self)) {
        let mut before = None;
        while !self.gave_up && before.replace(self.accepted) != Some(self.accepted) {
            passes(self);
        }
    }

    /// Applies `edit` to as many of `items` as it can: all, then halves, and so on, later ones
    /// first. This is the complement step of Zeller and Hildebrandt's ddmin (2002). `edit` always
    /// starts from the same schedule, so items may be positions in it.
    pub fn for_most<S: Display + Clone + PartialEq, T: Clone>(
        &mut self,
        current: &mut S,
        mut items: Vec<T>,
        edit: impl Fn(&mut S, &[T]),
    ) {
        let (base, mut taken) = (current.clone(), Vec::new());
        let mut chunk = items.len();
        while chunk > 0 {
            let mut end = items.len();
            while end > 0 && !self.gave_up {
                let start = end.saturating_sub(chunk);
                let (mut candidate, with) = (base.clone(), [&taken[..], &items[start..end]].concat());
                edit(&mut candidate, &with);
                if candidate == *current || self.propose(current, candidate) {
                    taken = with;
                    items.drain(start..end);
                }
                end = start;
            }
            chunk = if chunk == 1 { 0 } else { chunk.div_ceil(2) };
        }
    }

    /// Lowers a number from `value` toward `least`: the smallest values, then by bisection.
    pub fn lower<S: Display + Clone + PartialEq>(
        &mut self,
        current: &mut S,
        least: u64,
        value: u64,
        set: impl Fn(&mut S, u64),
    ) {
        let base = current.clone();
        let mut works = |number| {
            self.edit(current, |candidate| {
                candidate.clone_from(&base);
                set(candidate, number);
            })
        };
        let mut fails = least + 2;
        if (least..value.min(fails + 1)).any(&mut works) {
            return;
        }
        // A number that can be neither halved nor made one less is rarely worth a search.
        let mut first_steps = [value / 2, value.saturating_sub(1)].into_iter().filter(|&next| next > fails);
        let Some(mut holds) = first_steps.find(|&next| works(next)) else { return };
        while holds - fails > 1 {
            let middle = fails + (holds - fails) / 2;
            *(if works(middle) { &mut holds } else { &mut fails }) = middle;
        }
    }
}
