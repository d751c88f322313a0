//! The features that a finished schedule really has.

use std::collections::BTreeSet;

use collcheck_sim::flat::{Call, Flat, Item, Shape};
use collcheck_sim::{Verb, VerbClass};
use smallvec::SmallVec;

use crate::rounds::are_mixed;
use crate::{Feature, counts};

/// The `used` ones, which only the builder can tell, and those that show in the calls.
pub(crate) fn of(flat: &Flat, used: &BTreeSet<Feature>) -> BTreeSet<Feature> {
    let mut shown = [false; Feature::ALL.len()];
    let mut note =
        |found: &[(Feature, bool)]| found.iter().for_each(|&(it, shows)| shown[it as usize] |= shows);
    for rank in flat.ranks() {
        let seats = SmallVec::<[_; 8]>::from_iter((0..flat.comms.len()).map(|comm| flat.seat(comm, rank)));
        let mut items = Vec::from_iter(&flat.rank_items[rank]);
        while let Some(item) = items.pop() {
            if let Item::Spawn(_, body) = item {
                note(&[(Feature::Threads, true)]);
                items.extend(body);
                continue;
            }
            let calls = item.calls();
            let is_mixed = |a: &&Call| calls.iter().any(|b| a.comm == b.comm && are_mixed(a.verb, b.verb));
            note(&[(Feature::MixedKernels, calls.iter().any(is_mixed))]);
            if let Item::Group(inner) = item {
                note(&[
                    (Feature::Groups, true),
                    (Feature::NestedGroups, inner.iter().any(|item| matches!(item, Item::Group(_)))),
                    (Feature::SpanningGroups, calls.iter().any(|call| call.comm != calls[0].comm)),
                ]);
            }
            calls.iter().for_each(|call| note(&of_call(flat, &seats, call)));
        }
    }
    Feature::ALL.iter().filter(|&&feature| shown[feature as usize]).chain(used).copied().collect()
}

/// `seats` are the rank's in each communicator.
fn of_call(flat: &Flat, seats: &[Option<(usize, usize)>], call: &Call) -> [(Feature, bool); 28] {
    let comm = call.comm.map(|comm| &flat.comms[comm]);
    let (verb, communicates) = (call.verb, call.verb.communicates());
    let (me, members) = call.comm.and_then(|comm| seats[comm]).unwrap_or_default();
    [
        (Feature::Splits, comm.is_some_and(|comm| matches!(comm.shape, Shape::Split { .. }))),
        (Feature::Lists, comm.is_some_and(|comm| matches!(comm.shape, Shape::Lists(_)))),
        (Feature::OneMember, communicates && members == 1 && flat.rank_items.len() > 1),
        (Feature::Nonblocking, comm.is_some_and(|comm| comm.nonblocking)),
        (Feature::Init, verb == Verb::Init),
        (Feature::Destroy, verb == Verb::Destroy),
        (Feature::Finalize, verb == Verb::Finalize),
        (Feature::Aborts, verb == Verb::Abort),
        (Feature::Crashes, verb == Verb::Crash),
        (Feature::Shrinks, comm.is_some_and(|comm| matches!(comm.shape, Shape::Shrink { .. }))),
        (Feature::Graphs, verb == Verb::BeginCapture),
        (Feature::NoMixing, !call.mixing),
        (Feature::Windows, verb == Verb::Register),
        (Feature::Revokes, verb == Verb::Revoke),
        (Feature::Grows, comm.is_some_and(|comm| matches!(comm.shape, Shape::Grow { .. }))),
        (Feature::Memory, verb.class() == VerbClass::Memory),
        (Feature::Timeouts, call.timeout_ms.is_some()),
        (Feature::Streams, call.stream.is_some()),
        (Feature::Events, verb == Verb::Record),
        (Feature::HostSyncs, matches!(verb, Verb::Sync | Verb::SyncEvent | Verb::SyncDevice)),
        (Feature::HostBarriers, verb == Verb::HostBarrier),
        (Feature::SelfMessages, verb.is_message() && call.target as usize == me),
        (Feature::Compute, verb == Verb::Compute),
        (Feature::Copy, verb == Verb::Copy),
        (Feature::PrivateMemory, communicates && !verb.is_one_sided() && call.ranges().next().is_none()),
        (Feature::Tags, call.tag.is_some()),
        (Feature::ZeroCounts, call.counts.contains(&0)),
        (Feature::LargeCounts, call.counts.iter().any(|&count| counts::is_large(count))),
    ]
}
