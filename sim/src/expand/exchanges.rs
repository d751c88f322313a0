//! A program in which `all_to_all_v` calls are [taken whole](Exchanges) wherever they can be.

use std::ops::Range;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::walk::{Detail, Position, Sink, Walker};
use super::{Afford, build};
use crate::code::{Site, What};
use crate::program::{CallList, Exchanges, Names, Program, UnequalPart};
use crate::syntax::Ast;
use crate::{CommId, CommName, DType, IndexSet, NameId, Problem, Result, Verb, limits};

/// The counts that are held at one time to compare one communicator's calls, unless one call has more.
const HELD_COUNTS: usize = 1 << limits::bits(24, 8);
/// So many unequal parts are kept for each member of a communicator.
const UNEQUAL_PER_MEMBER: usize = 4;

/// How to expand a schedule that is only to be checked. The program has no values.
#[derive(Clone, Debug)]
pub struct Outline {
    /// A schedule with fewer sends and recvs in its `all_to_all_v` calls is expanded in full.
    pub least_parts: u64,
    /// The communicators whose calls are taken apart into sends and recvs.
    pub apart: IndexSet<CommId>,
}

impl Default for Outline {
    fn default() -> Self {
        Self { least_parts: 1 << limits::bits(19, 6), apart: IndexSet::default() }
    }
}

impl Outline {
    pub fn expand(&mut self, ast: &Ast, afford: Afford) -> Result<Program> {
        let mut program = build(ast, afford, Some(self)).map_err(|problem| self.explain(problem))?;
        if !program.any_call(|action| action.whole_exchange().is_some()) {
            return Ok(program);
        }
        if program.stops_work() || program.any_call(|action| action.verb().is_some_and(Verb::is_one_sided)) {
            return build(ast, afford, None);
        }
        let (regular, irregular) = sort_out(&program);
        if !irregular.is_empty() {
            self.apart.extend(irregular);
            drop(program);
            return self.expand(ast, afford);
        }
        afford(held_bytes(&program, &regular))?;
        let compared: Vec<_> = regular
            .par_iter()
            .map_init(Vec::new, |held, &(comm, calls)| compare(&program, comm, calls, held))
            .collect();
        for found in compared {
            program.exchanges.with_empty_parts.extend(found.with_empty_parts);
            program.exchanges.unequal_parts.extend(found.unequal_parts);
        }
        Ok(program)
    }

    /// Says why a schedule is too large, where the whole calls were not.
    pub fn explain(&self, problem: Box<Problem>) -> Box<Problem> {
        match self.apart.len() {
            0 => problem,
            comms => problem.help(format!(
                "on {}, the `all_to_all_v` calls had to be checked as their sends and recvs, since the members' \
                 calls differ, meet other messages or can hang; use fewer ranks or steps",
                crate::text::count(comms as u64, "communicator")
            )),
        }
    }
}

/// What one list of calls does on one communicator.
#[derive(Default, PartialEq)]
struct Use {
    /// Each with the number of collectives before it.
    exchanges: Vec<(usize, DType, Option<NameId>)>,
    /// Whether something bears on their single sends and recvs.
    is_entangled: bool,
}

fn uses(program: &Program, list: &CallList) -> FxHashMap<CommName, Use> {
    let (mut uses, mut collectives) = (FxHashMap::<_, Use>::default(), FxHashMap::<_, usize>::default());
    let mut open_groups = 0;
    for (_, call) in program.calls(list.ranks[0]) {
        open_groups += call.action.opens_groups();
        let Some(whole) = call.action.whole() else { continue };
        let (own, before) = (uses.entry(whole.comm).or_default(), collectives.entry(whole.comm).or_default());
        own.is_entangled |= whole.verb.is_message() || matches!(whole.verb, Verb::Gather | Verb::Scatter);
        if call.action.whole_exchange().is_some() {
            let overlaps =
                whole.input.zip(whole.output).is_some_and(|(input, output)| input.overlaps(output));
            own.is_entangled |= open_groups > 0 || overlaps;
            own.exchanges.push((*before, whole.dtype, whole.tag));
        }
        *before += call.action.parts().filter(|part| part.is_launched()).count();
    }
    uses
}

/// Of the communicators with whole calls, those that may keep them, each with their number; and the others.
fn sort_out(program: &Program) -> (Vec<(CommId, usize)>, Vec<CommId>) {
    let (uses, comms) = (program.each_call_list(|list| uses(program, list)), &program.comms);
    let (mut regular, mut irregular) = (Vec::new(), Vec::new());
    for comm in comms.ids() {
        let name = comms.name_of(comm);
        let members = comms.members(comm).iter().map(|&rank| {
            let is_seated = comms.meaning(name, rank) == Some(comm);
            uses[program.call_list_of[rank.index()] as usize].get(&name).filter(|_| is_seated)
        });
        let Some(first) = members.clone().flatten().find(|own| !own.exchanges.is_empty()) else { continue };
        match !first.is_entangled && members.into_iter().all(|own| own == Some(first)) {
            true => regular.push((comm, first.exchanges.len())),
            false => irregular.push(comm),
        }
    }
    (regular, irregular)
}

/// How many of a communicator's calls are compared at one time.
fn window(members: usize, calls: usize) -> usize {
    (HELD_COUNTS / members.saturating_mul(members)).clamp(1, calls)
}

/// The most that comparing these communicators, each with so many calls, holds at one time.
fn held_bytes(program: &Program, regular: &[(CommId, usize)]) -> u64 {
    let held = regular.iter().map(|&(comm, calls)| {
        let members = program.comms.members(comm).len();
        (members as u64).pow(2) * (window(members, calls) * size_of::<i64>()) as u64
    });
    held.max().unwrap_or(0) * regular.len().min(rayon::current_num_threads()) as u64
}

/// Walks the members in turn. The first end of each part leaves its count in `held`, and the second compares.
/// That list serves one communicator after another, since new memory is slow to get.
fn compare(program: &Program, comm: CommId, calls: usize, held: &mut Vec<[i64; 2]>) -> Exchanges {
    let (name, members) = (program.comms.name_of(comm), program.comms.members(comm));
    let (size, mut found) = (members.len(), Exchanges::default());
    let window = window(size, calls);
    // By the lower end, by the higher, and then by call: what the lower end sends, and what it expects.
    // So a rank's next call finds its pairs in the cache.
    let pairs = size * (size - 1) / 2;
    held.reserve_exact((window * pairs).saturating_sub(held.len()));
    held.resize(window * pairs, [0; 2]);
    let mut has_empty_part = false;
    for first in (0..calls).step_by(window) {
        for (me, &rank) in members.iter().enumerate() {
            let visit = |index: usize, sends: &[i64], recvs: &[i64]| {
                let mut meet = |ends: [usize; 2], counts: [i64; 2]| {
                    if counts[0] != counts[1] && found.unequal_parts.len() < UNEQUAL_PER_MEMBER * size {
                        let (ends, counts) = (ends.map(|end| members[end]), counts.map(|count| count as u64));
                        found.unequal_parts.push(UnequalPart { comm, index, ends, counts });
                    }
                };
                let pair = |lower: usize, higher: usize| {
                    window * (lower * (2 * size - lower - 1) / 2 + higher - lower - 1) + index - first
                };
                for peer in 0..me {
                    let [sent, expected] = held[pair(peer, me)];
                    meet([peer, me], [sent, recvs[peer]]);
                    meet([me, peer], [sends[peer], expected]);
                }
                meet([me, me], [sends[me], recvs[me]]);
                (me + 1..size).for_each(|peer| held[pair(me, peer)] = [sends[peer], recvs[peer]]);
                has_empty_part |= recvs[..me].contains(&0) || recvs[me + 1..].contains(&0);
            };
            let sink = Counts { name, next: 0, wanted: first..calls.min(first + window), visit };
            // This walk has succeeded before, so an error is the end of the window.
            _ = Walker::new(&program.code, &program.comms, Names::default(), sink).rank(rank);
        }
    }
    found.unequal_parts.sort_by_key(|part| (part.index, part.ends));
    found.with_empty_parts.extend(has_empty_part.then_some(comm));
    found
}

/// Visits the counts of some `all_to_all_v` calls on one communicator.
struct Counts<F> {
    name: CommName,
    next: usize,
    wanted: Range<usize>,
    visit: F,
}

impl<F: FnMut(usize, &[i64], &[i64])> Sink<'_> for Counts<F> {
    fn detail(&self) -> Detail {
        Detail::Everything
    }

    fn call(&mut self, site: &Site, at: &mut Position<'_>) -> Result<()> {
        let What::Call(Verb::AllToAllV, args) = &site.what else { return Ok(()) };
        let subject = args.subject.as_ref().expect("it is on a communicator");
        if at.env.int(at.comms, subject)? != i64::from(self.name.0) {
            return Ok(());
        }
        if self.wanted.contains(&self.next) {
            let (sends, recvs) =
                (at.env.list(at.comms, &args.counts[0].0)?, at.env.list(at.comms, &args.counts[1].0)?);
            (self.visit)(self.next, &sends, &recvs);
        }
        self.next += 1;
        if self.next < self.wanted.end { Ok(()) } else { Err(Problem::new("")) }
    }
}
