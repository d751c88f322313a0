//! A use of a buffer between its `free` and its next `alloc`.

use collcheck_sim::program::Action;
use collcheck_sim::{BufferId, IndexMap, Verb, WorldRank};
use rustc_hash::FxHashMap;

use crate::finding::{Findings, Folded};
use crate::phrase::{At, CallDescriber, ranks};
use crate::{Finding, FindingKind};

pub(super) fn find(describer: CallDescriber<'_>, findings: &mut Findings) {
    let program = describer.program;
    if !program.any_call(|action| matches!(action, Action::Lifetime { verb: Verb::Free, .. })) {
        return;
    }
    let mut folded = Folded::new();
    for call_list in &program.call_lists {
        for (buffer, [free, used]) in on_rank(describer, call_list.ranks[0]) {
            folded.add([free, used].map(|at| describer.span(at)), (buffer, free, used), &call_list.ranks);
        }
    }
    folded.explain(findings, |(buffer, free, used), who| {
        let name = describer.buffer(buffer);
        let message = format!("on {}, {} uses `{name}` after it is freed", ranks(who), describer.sort(used));
        let places = vec![describer.place(used, "used here"), describer.place(free, "freed here")];
        let help =
            format!("free `{name}` after its last use, or `alloc` it again before {}", describer.spot(used));
        Finding::new(FindingKind::Misuse, who, message, places, help)
    });
}

/// The first such use of each buffer, after its `free`.
fn on_rank(describer: CallDescriber<'_>, rank: WorldRank) -> IndexMap<BufferId, [At; 2]> {
    let (mut freed, mut found) = (FxHashMap::<BufferId, At>::default(), IndexMap::default());
    let threads = describer.program.threads(rank);
    for (call, made) in describer.program.calls(rank).take_while(|(_, call)| call.action != Action::Crash) {
        let at = At::new(rank, call);
        let (reads, writes) = match &made.action {
            Action::Lifetime { whole, .. } => (&[][..], std::slice::from_ref(whole)),
            other => other.touched_regions(),
        };
        for region in reads.iter().chain(writes).filter(|region| region.len > 0) {
            let is_renewed =
                |free: &At| made.action.verb() == Some(Verb::Alloc) && threads.order(free.call, call);
            if let Some(free) = freed.remove(&region.buffer).filter(|free| !is_renewed(free)) {
                found.entry(region.buffer).or_insert([free, at]);
            }
        }
        if let Action::Lifetime { verb: Verb::Free, whole, .. } = made.action {
            freed.insert(whole.buffer, at);
        }
    }
    found
}
