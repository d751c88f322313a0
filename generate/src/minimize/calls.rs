//! Fewer calls, and plainer ones.

use collcheck_sim::{DType, IndexMap, IndexSet, ReduceOp, Verb};
use rustc_hash::{FxHashMap, FxHashSet};

use super::graphs::open_captures;
use super::search::Search;
use collcheck_sim::flat::{Call, Flat, Item, calls, calls_mut, retain_calls};

/// A rank, and an index into its calls.
type Place = (usize, usize);

/// A sequence in which the k-th call of one member matches the k-th of the others.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Order {
    Collectives,
    Messages {
        from: i64,
        to: i64,
    },
    Signals {
        from: i64,
        to: i64,
    },
    /// Calls that take no place among those, but that all members make.
    Like(Verb),
}

/// The sets of calls that match one another, earlier ones first. Taking one out leaves the others
/// matched as they were.
fn matched(flat: &Flat) -> Vec<Vec<Place>> {
    let mut sets: IndexMap<_, (usize, Vec<Place>)> = IndexMap::default();
    for rank in flat.ranks() {
        let instances: Vec<_> = (0..flat.comms.len()).map(|comm| flat.members(comm, rank)).collect();
        let (calls, mut made) = (calls(&flat.rank_items[rank]), FxHashMap::default());
        let captures = open_captures(&calls);
        for (index, call) in calls.iter().enumerate().filter(|(_, call)| call.verb != Verb::Poll) {
            let is_replay = call.verb == Verb::Replay;
            let Some(comm) = call.comm.or(is_replay.then_some(Flat::WORLD)) else { continue };
            let graph = if is_replay { &call.graph } else { &captures[index] };
            let me = instances[comm].iter().position(|&member| member == rank).map_or(-1, |me| me as i64);
            let order = match call.verb {
                Verb::Send => Order::Messages { from: me, to: call.target },
                Verb::Recv => Order::Messages { from: call.target, to: me },
                Verb::Put | Verb::Signal => Order::Signals { from: me, to: call.target },
                Verb::WaitSignal => Order::Signals { from: call.target, to: me },
                _ if !call.has_messages() && call.is_launched(instances[comm].len()) => Order::Collectives,
                verb => Order::Like(verb),
            };
            let position: &mut usize = made
                .entry((
                    comm,
                    graph.clone(),
                    order.clone(),
                    matches!(call.verb, Verb::Recv | Verb::WaitSignal),
                ))
                .or_default();
            // All colours of a split are made together.
            let instance = instances[comm].first().copied().filter(|_| call.verb != Verb::Init);
            let (time, places) = sets.entry((comm, graph.clone(), instance, order, *position)).or_default();
            *position += 1;
            *time = (index * 1024 / calls.len()).max(*time);
            places.push((rank, index));
        }
    }
    let mut sets: Vec<_> = sets.into_values().collect();
    sets.sort();
    sets.into_iter().map(|(_, places)| places).collect()
}

fn places(flat: &Flat, wanted: impl Fn(&Call) -> bool) -> Vec<Vec<Place>> {
    let on_rank = |rank: usize| {
        let calls = calls(&flat.rank_items[rank]).into_iter().enumerate();
        calls.filter(|(_, call)| wanted(call)).map(move |(index, _)| vec![(rank, index)])
    };
    flat.ranks().flat_map(on_rank).collect()
}

fn remove(flat: &mut Flat, sets: &[Vec<Place>]) {
    let gone: FxHashSet<_> = sets.iter().flatten().collect();
    for (rank, items) in flat.rank_items.iter_mut().enumerate() {
        retain_calls(items, &mut |index| !gone.contains(&(rank, index)));
    }
}

/// The ends of a capture go only with their graph.
fn is_local(call: &Call) -> bool {
    call.comm.is_none() && !matches!(call.verb, Verb::BeginCapture | Verb::EndCapture)
}

pub(super) fn remove_matched(search: &mut Search<'_>, flat: &mut Flat) {
    search.for_most(flat, matched(flat), remove);
    search.for_most(flat, places(flat, |call| is_local(call) || call.verb == Verb::Poll), remove);
}

/// A call may only be there to complete a set whose other calls matter.
pub(super) fn remove_single(search: &mut Search<'_>, flat: &mut Flat) {
    search.for_most(flat, places(flat, |call| call.comm.is_some()), remove);
}

/// Applies `edit` to as many matched sets, and calls that match nothing, as it can.
fn change(search: &mut Search<'_>, flat: &mut Flat, edit: impl Fn(&mut Call)) {
    let sets = [matched(flat), places(flat, |call| call.comm.is_none())].concat();
    search.for_most(flat, sets, |flat, sets| {
        let chosen: FxHashSet<_> = sets.iter().flatten().collect();
        for (rank, items) in flat.rank_items.iter_mut().enumerate() {
            let calls = calls_mut(items).into_iter().enumerate();
            calls.filter(|(index, _)| chosen.contains(&(rank, *index))).for_each(|(_, call)| edit(call));
        }
    });
}

pub(super) fn simplify(search: &mut Search<'_>, flat: &mut Flat) {
    let streams: IndexSet<_> = flat.calls().filter_map(|call| call.stream.clone()).collect();
    search.for_most(flat, Vec::from_iter(streams), |flat, streams| {
        flat.calls_mut().for_each(|call| drop(call.stream.take_if(|stream| streams.contains(stream))));
    });
    change(search, flat, |call| call.stream = None);
    change(search, flat, |call| call.tag = None);
    change(search, flat, |call| {
        if call.verb.communicates() || call.verb == Verb::Compute {
            (call.reads, call.writes, call.in_place) = Default::default();
        }
    });
    // Inputs were chosen for their dtype and operator, and would round under others.
    let is_private = |call: &Call| call.ranges().next().is_none();
    change(search, flat, |call| call.op = if is_private(call) { ReduceOp::Sum } else { call.op });
    change(search, flat, |call| call.dtype = if is_private(call) { DType::F32 } else { call.dtype });

    let mut blocks = 0;
    let mut copy = flat.clone();
    for items in &mut copy.rank_items {
        unwrap(items, &mut blocks, &[]);
    }
    search.for_most(flat, (0..blocks).collect(), |flat, chosen| {
        let mut next = 0;
        flat.rank_items.iter_mut().for_each(|items| unwrap(items, &mut next, chosen));
    });
}

/// Replaces the chosen groups and threads by what they hold. `next` counts them all.
fn unwrap(items: &mut Vec<Item>, next: &mut usize, chosen: &[usize]) {
    let mut inlined = Vec::new();
    for mut item in std::mem::take(items) {
        if let Item::Group(inner) | Item::Spawn(_, inner) = &mut item {
            unwrap(inner, next, chosen);
            *next += 1;
            if chosen.contains(&(*next - 1)) {
                items.append(inner);
                if let Item::Spawn(name, _) = item {
                    inlined.push(Item::Join(name));
                }
                continue;
            }
        }
        if !inlined.contains(&item) {
            items.push(item);
        }
    }
}
