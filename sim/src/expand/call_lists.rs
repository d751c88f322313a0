//! Every rank's walk, with equal lists of calls kept once.
//!
//! A large world is cut into shares that threads walk side by side. Shares are joined in rank order,
//! which numbers names, calls and call lists just as one walk would. Only the first share may report a
//! fault: where a later one meets any, or comes near a limit, the first goes on over all ranks.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use rayon::prelude::*;

use super::Afford;
use super::emit::Emitter;
use super::walk::Walker;
use crate::code::{Code, Cost};
use crate::program::{BufferDecl, Call, CallList, Comms, Names};
use crate::{CommId, IndexMap, IndexSet, Result, WorldRank, limits};

/// Less is not worth a thread.
const SHARE_CALLS: usize = 1 << limits::bits(18, 6);
const SHARE_RANKS: usize = 1 << limits::bits(6, 2);
/// Each share keeps its own copy of every call list that it meets.
const MOST_SHARES: usize = 8;

pub(super) struct CallLists {
    pub names: Names,
    pub calls: IndexSet<Call>,
    pub call_lists: Vec<CallList>,
    pub call_list_of: Vec<u32>,
}

impl CallLists {
    /// Each list comes with its ranks.
    pub fn new(names: Names, calls: IndexSet<Call>, lists: IndexMap<Vec<u32>, Vec<WorldRank>>) -> Self {
        let mut call_list_of = vec![0; lists.values().map(Vec::len).sum()];
        for (call_list, ranks) in lists.values().enumerate() {
            ranks.iter().for_each(|rank| call_list_of[rank.index()] = call_list as u32);
        }
        let call_lists = lists.into_iter().map(|(calls, ranks)| CallList { calls, ranks }).collect();
        Self { names, calls, call_lists, call_list_of }
    }
}

struct Share<'a> {
    walker: Walker<'a, Emitter<'a>>,
    code: &'a Code,
    world_size: usize,
    call_lists: IndexMap<Vec<u32>, Vec<WorldRank>>,
}

pub(super) fn walk(
    code: &Code,
    comms: &Comms,
    buffers: &[BufferDecl],
    names: &Names,
    world_size: usize,
    afford: Afford,
    apart: Option<&IndexSet<CommId>>,
) -> Result<CallLists> {
    let share = || Share {
        walker: Walker::new(code, comms, names.clone(), Emitter::new(buffers, code.sites, afford, apart)),
        code,
        world_size,
        call_lists: IndexMap::default(),
    };
    let mut whole = share();
    whole.rank(0)?;
    let calls = whole.walker.at.env.spent.calls as usize * world_size;
    let mut next = 1;
    if let worth @ 2.. = (calls / SHARE_CALLS).min(world_size / SHARE_RANKS).min(MOST_SHARES) {
        let count = worth.min(rayon::current_num_threads());
        let start = |share: usize| share * world_size / count;
        let failed = AtomicBool::new(false);
        let (first, later) = rayon::join(
            || {
                let walked = (1..start(1)).try_for_each(|rank| whole.rank(rank));
                walked.inspect_err(|_| failed.store(true, Ordering::Relaxed))
            },
            || {
                let later = (1..count).into_par_iter();
                later
                    .map(|k| share().attempt(start(k)..start(k + 1), count, &failed))
                    .collect::<Option<Vec<_>>>()
            },
        );
        first?;
        next = start(1);
        if let Some(later) = later.filter(|later| whole.can_take(later)) {
            later.into_iter().for_each(|share| whole.take(share));
            next = world_size;
        }
    }
    (next..world_size).try_for_each(|rank| whole.rank(rank))?;
    Ok(CallLists::new(whole.walker.at.env.names, whole.walker.sink.calls, whole.call_lists))
}

impl Share<'_> {
    fn rank(&mut self, rank: usize) -> Result<()> {
        self.walker.rank(WorldRank::new(rank))?;
        if self.code.crashes {
            self.walker.sink.end_at_crash();
        }
        if self.code.has_graphs {
            let are_alike = rank == 0 && !self.code.main.shape.control.has(0);
            let twins = if are_alike { self.world_size as u64 - 1 } else { 0 };
            self.walker.sink.unfold_graphs(&mut self.walker.at.env, twins)?;
        }
        let call_list = &mut self.walker.sink.call_list;
        let known = self.call_lists.get_index_of(call_list);
        let index = known.unwrap_or_else(|| self.call_lists.insert_full(call_list.clone(), Vec::new()).0);
        self.call_lists[index].push(WorldRank::new(rank));
        call_list.clear();
        Ok(())
    }

    /// Whether `shares` like this one would together be within the limits on what is held.
    fn fits(&self, shares: usize) -> bool {
        let env = &self.walker.at.env;
        self.walker.sink.calls.len() <= limits::DISTINCT_CALLS / shares
            && env.names.len() <= limits::NAMES / shares
            && env.held_elements <= limits::HELD_ELEMENTS / shares as u64
    }

    fn attempt(mut self, mut ranks: Range<usize>, shares: usize, failed: &AtomicBool) -> Option<Self> {
        let is_whole =
            ranks.all(|rank| !failed.load(Ordering::Relaxed) && self.rank(rank).is_ok() && self.fits(shares));
        failed.fetch_or(!is_whole, Ordering::Relaxed);
        is_whole.then_some(self)
    }

    fn can_take(&self, later: &[Self]) -> bool {
        let spent = later.iter().map(|share| share.walker.at.env.spent).fold(Cost::default(), Cost::plus);
        self.fits(later.len() + 1) && self.walker.at.env.afford(spent, Default::default()).is_ok()
    }

    fn take(&mut self, later: Self) {
        let names = self.walker.at.env.names.take(later.walker.at.env.names);
        let calls = later.walker.sink.calls.into_iter().map(|mut call| {
            call.action.rename(&|name| names[name.index()]);
            self.walker.sink.calls.insert_full(call).0 as u32
        });
        let calls: Vec<_> = calls.collect();
        for (mut call_list, ranks) in later.call_lists {
            call_list.iter_mut().for_each(|call| *call = calls[*call as usize]);
            self.call_lists.entry(call_list).or_default().extend(ranks);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{expand, syntax};

    /// Later ranks bring names and calls that no earlier rank has.
    fn expansions(last_line: &str) -> Vec<std::result::Result<String, String>> {
        let (ranks, steps) = (4 * SHARE_RANKS, SHARE_CALLS / SHARE_RANKS / 8);
        let text = format!(
            "ranks {ranks}; comm pair = split rank / 2 nonblocking; buffer x f32 8
             let band = (ranks - rank) / 24
             for k in 0..{steps} {{
               all_reduce world count=1 stream=s[band] tag=t[band][k % 3]
               all_gather_v pair counts=[1, band] stream=v[band] tag=u[rank % 2][band]
               compute write=x stream=c[band] tag=f[band]; copy from=x[4..] to=x stream=d[band]
               record e[band] stream=r[band]; wait e[band] stream=w[band]
               sync stream=y[band] timeout=1; sync_event z[band]
             }}
             {last_line}"
        );
        let ast = syntax::parse(&text).unwrap();
        let with = |threads| {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            let program = pool.install(|| expand::expand(&ast));
            program.map(|program| format!("{program:?}")).map_err(|problem| format!("{problem:?}"))
        };
        [1, 2, 3, 4].map(with).into()
    }

    #[test]
    fn threads_change_no_number() {
        let all = expansions("on 200 { crash }; sync_device");
        assert!(all[0].is_ok() && all.iter().all(|each| *each == all[0]));
    }

    #[test]
    fn the_fault_of_the_first_rank_is_the_one_reported() {
        for first in [3, 130, 250] {
            let all = expansions(&format!("all_reduce world count=(1 / (rank < {first}))"));
            assert!(all[0].as_ref().is_err_and(|fault| fault.contains(&format!("\"on rank {first}\""))));
            assert!(all.iter().all(|each| *each == all[0]));
        }
    }
}
