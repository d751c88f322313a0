//! The ranks whose stacks stand out. A stack gives no group and no number, and one sample does not
//! show that a job stands still, so these are only ever suspects.

use collcheck_sim::IndexMap;

use super::{FOR_DUMPS, ranks_of, standing, who};
use crate::diagnose::candidate::{Candidate, Doubt};
use crate::diagnose::report::{Kind, Standing};
use crate::diagnose::tell;
use crate::output::{Clue, Output, Stack, What};

/// Such as "in all_reduce (cache.py:212)".
fn place(clue: &Clue, stack: &Stack) -> String {
    let own = clue.site.as_ref().map_or(&stack.innermost, |site| site.own());
    let function = stack.call.as_deref().unwrap_or(&stack.innermost.function);
    format!("in {function} ({})", tell::short(own))
}

pub(super) fn place_of(output: &Output, rank: u32) -> Option<String> {
    output.clues.iter().rev().find_map(|clue| match &clue.what {
        What::Stack(stack) if clue.rank == Some(rank) => Some(place(clue, stack)),
        _ => None,
    })
}

/// Processes that stand at one place.
struct Set<'a> {
    place: String,
    stack: &'a Stack,
    clues: Vec<&'a Clue>,
}

impl Set<'_> {
    fn waits(&self) -> bool {
        self.stack.call.is_some() || self.stack.is_in_sync
    }

    fn text(&self) -> String {
        let is = if self.clues.len() == 1 { "is" } else { "are" };
        format!("{} {is} {}", who(self.clues.iter().copied()), self.place)
    }
}

/// The largest first.
pub(super) struct Stacks<'a>(Vec<Set<'a>>);

impl<'a> Stacks<'a> {
    pub fn new(output: &'a Output) -> Self {
        let mut latest = IndexMap::default();
        for (k, clue) in output.clues.iter().enumerate() {
            let What::Stack(stack) = &clue.what else { continue };
            // Stacks without any prefix may each be another process's.
            let process = clue.rank.ok_or((&clue.by, clue.by.pid.is_none().then_some(k)));
            // A launcher has a stack too.
            if !clue.site.iter().flat_map(|site| &site.frames).any(|frame| frame.file.ends_with("torchrun")) {
                latest.insert(process, (clue, stack));
            }
        }
        let mut sets = IndexMap::<_, Set<'a>>::default();
        for (clue, stack) in latest.into_values() {
            let place = place(clue, stack);
            sets.entry(place.clone()).or_insert(Set { place, stack, clues: Vec::new() }).clues.push(clue);
        }
        let mut sets: Vec<_> = sets.into_values().collect();
        sets.sort_by_key(|set| std::cmp::Reverse((set.clues.len(), set.waits())));
        Self(sets)
    }

    pub fn in_calls(&self) -> Vec<u32> {
        let in_calls = self.0.iter().filter(|set| set.stack.call.is_some()).flat_map(|set| &set.clues);
        ranks_of(in_calls.copied().filter(|clue| clue.guess.is_none()))
    }

    pub fn find(&self) -> Vec<Candidate> {
        let Some((most, rest)) = self.0.split_first() else { return Vec::new() };
        let help = format!(
            "dump the stacks again to see that the job stands still; to see each rank's calls, {FOR_DUMPS}"
        );
        if rest.is_empty() {
            let note = match most.clues.len() {
                1 => "one stack cannot show which rank is lacking; dump those of all ranks",
                _ => "no stack stands out, though ranks at one line may be in different calls of it",
            };
            let candidate = Candidate::new(Kind::Unexplained, &[], most.text(), help);
            return vec![candidate.at_clue(most.clues[0], "here").note(note.to_owned())];
        }
        // Where most ranks wait, those that do not are what they wait for, directly or not.
        let outside: Vec<_> = rest.iter().filter(|set| most.waits() && !set.waits()).collect();
        let is_tie = rest[0].clues.len() == most.clues.len();
        let (kind, odd) = match outside.is_empty() {
            false => (Kind::StalledRank, outside),
            true if rest[0].waits() && most.waits() => (Kind::Mismatch, rest.iter().collect()),
            true => (Kind::StalledRank, rest.iter().collect()),
        };
        let mut accused = ranks_of(odd.iter().flat_map(|set| &set.clues).copied());
        // Those that are in no call may have stalled together.
        if (is_tie && odd[0].waits() == most.waits()) || (!most.waits() && odd[0].waits()) {
            accused.extend(ranks_of(most.clues.iter().copied()));
        }
        let mut candidate =
            Candidate::new(kind, &accused, format!("{}, while {}", odd[0].text(), most.text()), help)
                .at_clue(odd[0].clues[0], who(odd[0].clues.iter().copied()))
                .at_clue(most.clues[0], who(most.clues.iter().copied()));
        for set in rest.iter().filter(|set| set.place != odd[0].place).take(3) {
            candidate = candidate.note(set.text());
        }
        let why = "stacks give no group or sequence number, and do not show that the job stands still";
        vec![candidate.doubt(Doubt::Miscounted, why)]
    }

    pub fn standings(&self) -> Vec<Standing> {
        let known = self.0.iter().map(|set| (ranks_of(set.clues.iter().copied()), set));
        let state = |set: &Set<'_>| if set.waits() { "waiting" } else { "unknown" };
        known
            .filter(|(who, _)| !who.is_empty())
            .map(|(who, set)| standing(who, state(set), set.text()))
            .collect()
    }
}
