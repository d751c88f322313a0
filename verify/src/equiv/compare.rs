//! The walk over both schedules' final contents, and the folding of what differs.

use std::ops::Range;
use std::rc::Rc;

use collcheck_sim::program::Action;
use collcheck_sim::{BufferId, IndexMap, WorldRank};
use rustc_hash::FxHashMap;

use super::budget::{Exhausted, Result};
use super::describe::TermDescriber;
use super::memory::Memory;
use super::prove::{Doubt, Prover};
use super::refute::Refuter;
use super::sample::Apart;
use super::slices::{Slice, aligned};
use super::terms::{At, Marks, Terms};
use super::{Comparison, Contents, Difference, DifferenceKind};
use crate::phrase::{self, CallDescriber, count, ranks};

const MOST_DIFFERENCES: usize = 100;
/// Once the answer is known, further differences get this many steps in all.
const STEPS_AFTER_FIRST: u64 = 40_000_000;

/// One buffer on one rank, in both schedules.
#[derive(Clone, Copy)]
struct Site<'a> {
    name: &'a str,
    rank: WorldRank,
    ids: [BufferId; 2],
}

/// How a doubt differs, in words that hold wherever it arises.
struct Shown {
    index: u64,
    headline: String,
    holds: [String; 2],
}

/// A difference on one rank.
struct Found {
    kind: DifferenceKind,
    range: Range<u64>,
    element: u64,
    shown: Rc<Shown>,
}

/// Two terms, their length, and whether each was written.
type Question = ([At; 2], u64, [bool; 2]);
/// A buffer, a range and a headline.
type Likeness<'a> = (&'a str, Range<u64>, String);

struct Walk<'a> {
    terms: Terms,
    prover: Prover,
    refuter: Refuter,
    term_describer: TermDescriber<'a>,
    describers: [CallDescriber<'a>; 2],
    memories: [&'a Memory<'a>; 2],
    budget: u64,
    examined: FxHashMap<Question, Option<Rc<Shown>>>,
    folded: IndexMap<Likeness<'a>, (Site<'a>, Found, Vec<WorldRank>)>,
    is_settled: bool,
    result: Comparison,
}

pub(super) fn buffers<'a>(
    terms: Terms,
    prover: Prover,
    describers: [CallDescriber<'a>; 2],
    memories: [&'a Memory<'a>; 2],
    names: &'a [String],
    budget: u64,
) -> Comparison {
    let (refuter, term_describer) = (Refuter::new(), TermDescriber::new(memories));
    let (examined, folded, is_settled, result) = Default::default();
    let mut walk = Walk {
        terms,
        prover,
        refuter,
        term_describer,
        describers,
        memories,
        budget,
        examined,
        folded,
        is_settled,
        result,
    };
    let ids = memories.map(Memory::ids);
    for name in names {
        let ids = [0, 1].map(|side| ids[side][name.as_str()]);
        for site in describers[0].program.ranks().map(|rank| Site { name, rank, ids }) {
            let mut found = Vec::new();
            match walk.site(site, &mut found) {
                Err(_) if walk.is_settled => walk.result.unexamined += 1,
                Err(exhausted) => walk.give_up(|_| exhausted.reason(budget)),
                Ok(()) => {}
            }
            found.into_iter().for_each(|found| walk.fold(site, found));
        }
    }
    let folded = std::mem::take(&mut walk.folded).into_values();
    let differences = folded.map(|(site, found, who)| walk.difference(site, &found, &who)).collect();
    Comparison { differences, ..walk.result }
}

/// Such as "rank 2, grads[96..128]".
fn position(who: &[WorldRank], name: &str, range: &Range<u64>) -> String {
    format!("{}, {name}[{}..{}]", ranks(who), range.start, range.end)
}

impl<'a> Walk<'a> {
    fn give_up(&mut self, reason: impl FnOnce(&Self) -> String) {
        if self.result.undecided.is_none() {
            self.result.undecided = Some(reason(self));
        }
    }

    fn site(&mut self, site: Site<'a>, found: &mut Vec<Found>) -> Result<()> {
        let lens = [0, 1].map(|side| self.memories[side].initial(site.rank, site.ids[side]).len);
        let dtypes = [0, 1].map(|side| self.describers[side].program.buffers[site.ids[side].index()].dtype);
        let (shorter, longer) = (lens[0].min(lens[1]), lens[0].max(lens[1]));
        let declared = |kind, range: Range<u64>, verb, holds: [String; 2]| {
            let headline = format!("{verb} {}, not {}", holds[1], holds[0]);
            Found { kind, element: range.start, range, shown: Rc::new(Shown { index: 0, headline, holds }) }
        };
        if dtypes[0] != dtypes[1] && longer > 0 {
            found.push(declared(
                DifferenceKind::Dtype,
                0..longer,
                "is declared as",
                dtypes.map(|dtype| dtype.to_string()),
            ));
            return Ok(());
        }
        let outcome = self.contents(site, shorter, found);
        let holds = lens.map(|len| count(len, "element"));
        found.extend(
            (shorter < longer)
                .then(|| declared(DifferenceKind::Length, shorter..longer, "the buffer has", holds)),
        );
        outcome
    }

    fn contents(&mut self, site: Site<'a>, len: u64, found: &mut Vec<Found>) -> Result<()> {
        if len == 0 {
            return Ok(());
        }
        let [a, b] = [0, 1].map(|side| self.memories[side].slices(site.rank, site.ids[side], 0..len));
        for (start, a, b) in aligned(&a, &b) {
            let doubts = self.prover.doubts(&mut self.terms, a, b)?;
            self.terms.budget.spend(4 * doubts.len() as u64)?;
            if doubts.is_empty() {
                self.mind_vagueness(site, start, a)?;
                continue;
            }
            let is_written =
                [0, 1].map(|side| self.memories[side].writer(site.rank, site.ids[side], start).is_some());
            for doubt in doubts.iter() {
                let range = start + doubt.start..start + doubt.start + doubt.len;
                let key = ([doubt.first, doubt.second], doubt.len, is_written);
                let shown = match self.examined.get(&key) {
                    Some(known) => known.clone(),
                    None if self.folded.len() + found.len() >= MOST_DIFFERENCES => {
                        self.result.unexamined += 1;
                        continue;
                    }
                    None => {
                        let shown = self.examine(site, &range, doubt, is_written)?;
                        self.examined.entry(key).or_insert(shown).clone()
                    }
                };
                match (found.last_mut(), shown) {
                    (_, None) => {}
                    (Some(last), Some(shown))
                        if last.range.end == range.start && last.shown.headline == shown.headline =>
                    {
                        last.range.end = range.end;
                    }
                    (_, Some(shown)) => {
                        found.push(Found {
                            kind: DifferenceKind::Contents,
                            element: range.start + shown.index,
                            range,
                            shown,
                        });
                    }
                }
            }
        }
        Ok(())
    }

    /// Two terms that are the same prove nothing if they are vague.
    fn mind_vagueness(&mut self, site: Site<'a>, start: u64, slice: Slice) -> Result<()> {
        if self.result.undecided.is_some() || !self.terms.marks(slice.at).any(Marks::VAGUE) {
            return Ok(());
        }
        let pieces = self.terms.pieces(slice).len();
        self.terms.budget.spend(pieces as u64)?;
        let mut range = start..start;
        let vague = self.terms.pieces(slice).find(|piece| {
            range = range.end..range.end + piece.len;
            self.terms.marks(piece.at).any(Marks::VAGUE)
        });
        let Some(piece) = vague else { return Ok(()) };
        let is_untagged = self.terms.marks(piece.at).any(Marks::UNTAGGED);
        self.give_up(|walk| {
            let (what, remedy) = match is_untagged {
                true => ("a `compute` without a tag", "give it the same `tag` in both"),
                false => ("the private memory of a call", "give the call an `in`"),
            };
            let example = walk.first_call(|action| match action {
                Action::Compute { writes, tag, .. } => is_untagged && tag.is_none() && !writes.is_empty(),
                other => {
                    !is_untagged
                        && other
                            .parts()
                            .any(|part| part.count > 0 && part.multiples().0 > 0 && part.input.is_none())
                }
            });
            let example =
                example.map_or(String::new(), |spot| format!(" (the first schedule has one at {spot})"));
            let position = position(&[site.rank], site.name, &range);
            format!("{position} depends on {what}{example}, which need not be the same in both; {remedy}")
        });
        Ok(())
    }

    fn repeated_tag(&self) -> &str {
        let repeated = self.terms.functions.iter().find(|function| function.repeat > 0);
        repeated.and_then(|function| function.tag).map_or("", |tag| &self.terms.names[tag])
    }

    fn first_call(&self, is_wanted: impl Fn(&Action) -> bool) -> Option<String> {
        let describer = self.describers[0];
        describer.program.call_lists.iter().map(|call_list| call_list.ranks[0]).find_map(|rank| {
            let (at, _) = describer.program.calls(rank).find(|(_, call)| is_wanted(&call.action))?;
            Some(describer.spot(phrase::At::new(rank, at)))
        })
    }

    fn examine(
        &mut self,
        site: Site<'a>,
        range: &Range<u64>,
        doubt: &Doubt,
        is_written: [bool; 2],
    ) -> Result<Option<Rc<Shown>>> {
        // No one doubt may use up what would settle the others.
        let rest = self.terms.budget.set_aside_all_but(self.terms.budget.left() / 2);
        let refutation = self.refuter.refute(&mut self.terms, &mut self.prover, doubt);
        self.terms.budget.refund(rest);
        let Ok(Some(refutation)) = refutation else {
            if self.is_settled {
                refutation?;
            }
            let is_told = self.result.undecided.is_none() && refutation.is_ok();
            let rests_on = [Apart::Repeats, Apart::Ranks]
                .into_iter()
                .find(|&apart| is_told && self.refuter.rests_on(apart, &mut self.terms, doubt));
            self.give_up(|walk| {
                let [a, b] = [(0, doubt.first), (1, doubt.second)]
                    .map(|(side, at)| walk.term_describer.slice(&walk.terms, side, Slice { at, len: doubt.len }));
                let why = match refutation.err().or(doubt.is_unfinished.then_some(Exhausted::Steps)) {
                    Some(exhausted) => format!("to compare them, {}", exhausted.reason(walk.budget)),
                    None if rests_on == Some(Apart::Repeats) => format!(
                        "they differ if a `compute` that reads nothing, such as `{}`, gives new data each time. If it \
                         does, index its tag, as in `tag=batch[step]`; if not, have it `read` what its result depends on",
                        walk.repeated_tag()
                    ),
                    None if rests_on == Some(Apart::Ranks) => {
                        "they differ if a `compute` depends on its rank, as it does in `run`".to_owned()
                    }
                    None => {
                        "no input was found on which they differ, nor a proof that there is none".to_owned()
                    }
                };
                format!(
                    "{} is {a} in the first schedule, and {b} in the second; {why}",
                    position(&[site.rank], site.name, range)
                )
            });
            return Ok(None);
        };
        if !std::mem::replace(&mut self.is_settled, true) {
            self.terms.budget.set_aside_all_but(STEPS_AFTER_FIRST);
        }
        let mut holds = [(0, doubt.first), (1, doubt.second)].map(|(side, at)| {
            self.term_describer.element(
                &self.terms,
                side,
                at.plus(refutation.index as i64),
                refutation.values[side],
            )
        });
        if holds[0] == holds[1] {
            holds[1] += ", made from other data";
        }
        let headline =
            self.term_describer.headline(&mut self.terms, &mut self.prover, doubt, &refutation, is_written);
        Ok(Some(Rc::new(Shown { index: refutation.index, headline, holds })))
    }

    fn fold(&mut self, site: Site<'a>, found: Found) {
        let key = (site.name, found.range.clone(), found.shown.headline.clone());
        if self.folded.len() < MOST_DIFFERENCES || self.folded.contains_key(&key) {
            self.folded.entry(key).or_insert((site, found, Vec::new())).2.push(site.rank);
        } else {
            self.result.unexamined += 1;
        }
    }

    fn difference(&self, site: Site<'a>, found: &Found, who: &[WorldRank]) -> Difference {
        let [first, second] = [0, 1].map(|side| {
            let writer = self.memories[side].writer(site.rank, site.ids[side], found.element);
            let label = format!("last writes it on rank {}", site.rank);
            Contents {
                holds: found.shown.holds[side].clone(),
                written_by: (writer.filter(|_| found.kind == DifferenceKind::Contents))
                    .map(|call| self.describers[side].place(phrase::At::new(site.rank, call), label)),
            }
        });
        Difference {
            kind: found.kind,
            buffer: site.name.to_owned(),
            rank: site.rank.0,
            ranks: who.iter().map(|rank| rank.0).collect(),
            start: found.range.start,
            end: found.range.end,
            element: found.element,
            message: format!("{}: {}", position(who, site.name, &found.range), found.shown.headline),
            first,
            second,
        }
    }
}
