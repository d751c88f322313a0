//! Planting one mistake on one rank.
//!
//! Most random edits only make a mismatch, after which NCCL promises nothing and a real run shows
//! nothing. So each fault prefers the places where the calls still match, and can only hang.

use collcheck_sim::Verb;
use collcheck_sim::float::is_float;

use crate::fences::Fence;
use crate::graphs::is_in_capture;
use crate::rounds::are_mixed;
use crate::threads::hand_over;
use crate::{Builder, Dice, Fault, Feature, Mix};
use collcheck_sim::flat::{Call, Item, calls, calls_mut};

/// How many of 100 faults take a preferred place, where the schedule may be built again to get one.
const PREFERRED_PERCENT: usize = 85;

impl Fault {
    /// The features that give it a place, which its seed does not switch off.
    pub(crate) fn needs(self) -> &'static [Feature] {
        match self {
            Self::Swap => &[Feature::Splits, Feature::Lists],
            Self::Regroup => &[Feature::Groups, Feature::SpanningGroups],
            Self::DropWait => &[Feature::Streams, Feature::Events, Feature::Reuse, Feature::Compute],
            Self::DropPoll => &[Feature::Nonblocking, Feature::Splits, Feature::Lists],
            Self::LateJoin => &[Feature::Threads, Feature::Splits, Feature::Lists],
            Self::Edge => &[Feature::Assumptions, Feature::Groups, Feature::HostSyncs],
            Self::LoneCapture | Self::SkipReplay | Self::WrongGraph | Self::PlainCalls => &[Feature::Graphs],
            Self::LiveGraph => &[Feature::Graphs, Feature::Destroy, Feature::Splits, Feature::Lists],
            Self::DropWaitSignal | Self::DropBackSignal => &[Feature::Windows, Feature::Copy],
            Self::WaitFirst | Self::SwapWindows => &[Feature::Windows],
            Self::DropRecordStream => &[Feature::Memory, Feature::Streams],
            Self::EarlyRevoke => &[Feature::Revokes, Feature::Splits, Feature::Lists],
            Self::EarlyGrow => &[Feature::Grows],
            Self::Skip | Self::Argument => &[],
        }
    }
}

/// The mix's faults, in the order to try them. Those that can hang are likelier to lead.
pub(crate) fn order(dice: &mut Dice, mix: &Mix) -> Vec<Fault> {
    let weight = |fault| if matches!(fault, Fault::Swap | Fault::Skip | Fault::Regroup) { 3 } else { 1 };
    let mut order = Vec::new();
    for fault in dice.shuffled(mix.faults.iter().flat_map(|&fault| vec![fault; weight(fault)])) {
        order.extend((!order.contains(&fault)).then_some(fault));
    }
    order
}

/// Whether two calls of one rank take places in the same order, so that moving one past the other
/// changes what matches what.
fn share_an_order(a: &Call, b: &Call) -> bool {
    if a.verb == Verb::Replay || b.verb == Verb::Replay {
        return true;
    }
    a.comm == b.comm
        && a.verb.communicates()
        && b.verb.communicates()
        && match (a.has_messages(), b.has_messages()) {
            (true, true) => a.is_uneven() || b.is_uneven() || (a.verb, a.target) == (b.verb, b.target),
            (false, false) => true,
            _ => a.verb.is_made_of_messages() || b.verb.is_made_of_messages(),
        }
}

/// One of `places`, each with whether it is preferred.
fn choose<T>(dice: &mut Dice, places: Vec<(T, bool)>) -> Option<T> {
    let choosy = dice.chance(PREFERRED_PERCENT);
    dice.any(places.into_iter().filter_map(|(place, preferred)| (preferred || !choosy).then_some(place)))
}

impl Builder<'_> {
    /// `None` if the fault has no place.
    pub fn plant_in_launches(&mut self, dice: &mut Dice, fault: Fault) -> Option<()> {
        match fault {
            Fault::Swap => self.swap(dice),
            Fault::Skip => self.skip(dice),
            Fault::Regroup if dice.chance(70) => self.ungroup(dice),
            Fault::Regroup => self.merge(dice),
            Fault::Argument => self.change_argument(dice),
            Fault::LoneCapture => self.capture_alone(dice),
            Fault::WrongGraph => self.replay_another(dice),
            Fault::LiveGraph => self.keep_graph(dice),
            Fault::WaitFirst => self.wait_first(dice),
            Fault::SwapWindows => self.swap_windows(dice),
            Fault::EarlyRevoke => self.revoke_early(dice),
            Fault::EarlyGrow => self.grow_early(dice),
            _ => Some(()),
        }
    }

    pub fn plant_in_fences(&mut self, dice: &mut Dice, fault: Fault, fences: &[Fence]) -> Option<()> {
        let (rank, at) = match fault {
            Fault::DropWait => choose(dice, fences.to_vec())?,
            Fault::DropPoll => {
                let is_poll = |item: &Item| matches!(item, Item::Call(call) if call.verb == Verb::Poll);
                dice.any(self.places().filter(|&(rank, at)| is_poll(&self.flat.rank_items[rank][at])))?
            }
            Fault::DropRecordStream => dice.any(self.all(Verb::RecordStream))?.0,
            Fault::SkipReplay => dice.any(self.shared(Verb::Replay))?.0,
            Fault::PlainCalls => return self.call_plainly(dice),
            Fault::DropWaitSignal => return self.drop_wait_signal(dice),
            Fault::DropBackSignal => return self.drop_back_signal(dice),
            Fault::LateJoin => return self.join_late(dice),
            Fault::Edge => return self.walk_to_edge(dice),
            _ => return Some(()),
        };
        self.flat.rank_items[rank].remove(at);
        Some(())
    }

    pub fn places(&self) -> impl Iterator<Item = (usize, usize)> {
        self.flat.ranks().flat_map(|rank| (0..self.flat.rank_items[rank].len()).map(move |at| (rank, at)))
    }

    /// Whether other ranks have a part in the call.
    pub fn is_shared(&self, rank: usize, call: &Call) -> bool {
        let members = call.comm.map(|comm| self.flat.members(comm, rank)).unwrap_or_default();
        let to_self = call.verb.is_message() && members[call.target as usize] == rank;
        members.len() > 1
            && !to_self
            && (call.is_launched(members.len()) || matches!(call.verb, Verb::HostBarrier | Verb::Abort))
    }

    /// Whether the call could pass for another one. Floats would then go where their bounds do not
    /// follow, and results would no longer be exact.
    fn has_a_double(&self, rank: usize, call: &Call) -> bool {
        let has = |call: &Call, count| call.counts.contains(count) || call.recv_counts.contains(count);
        let alike = |other: &Call| {
            !std::ptr::eq(call, other)
                && (call.comm, call.dtype) == (other.comm, other.dtype)
                && (call.verb == other.verb || call.is_uneven() || other.is_uneven())
                && call.counts.iter().chain(&call.recv_counts).any(|count| has(other, count))
        };
        is_float(call.dtype) && calls(&self.flat.rank_items[rank]).into_iter().any(alike)
    }

    /// Pairs of items that other ranks have a part in, with only local work between them.
    fn neighbours(&self) -> Vec<(usize, usize, usize)> {
        let next = |(rank, at): (usize, usize)| {
            let items = &self.flat.rank_items[rank];
            let has_comm =
                |item: &Item| item.calls().iter().any(|call| call.comm.is_some() || call.graph.is_some());
            let is_shared = |item: &Item| {
                item.calls().iter().any(|call| {
                    (call.verb == Verb::Replay && self.flat.rank_items.len() > 1)
                        || self.is_shared(rank, call)
                })
            };
            let next = (at + 1..items.len()).find(|&next| has_comm(&items[next]))?;
            (is_shared(&items[at]) && is_shared(&items[next])).then_some((rank, at, next))
        };
        self.places().filter_map(next).collect()
    }

    fn share_a_buffer(&self, a: &Call, b: &Call, only_floats: bool) -> bool {
        let mut counted =
            a.ranges().filter(|range| !only_floats || is_float(self.flat.buffers[range.buffer].dtype));
        counted.any(|range| b.ranges().any(|other| other.buffer == range.buffer))
    }

    fn swap(&mut self, dice: &mut Dice) -> Option<()> {
        let judge = |(rank, first, second): (usize, usize, usize)| {
            let items = &self.flat.rank_items[rank];
            let (passed, moved) = (calls(&items[first..second]), items[second].calls());
            let pairs = || passed.iter().flat_map(|&a| moved.iter().map(move |&b| (a, b)));
            let rematches = pairs().any(|(a, b)| share_an_order(a, b));
            let inexact = pairs().any(|(a, b)| self.share_a_buffer(a, b, true))
                || rematches && passed.iter().chain(&moved).any(|call| self.has_a_double(rank, call));
            (!inexact).then_some(((rank, first, second), !rematches))
        };
        let (rank, first, second) = choose(dice, self.neighbours().into_iter().filter_map(judge).collect())?;
        self.flat.rank_items[rank][first..=second].rotate_right(1);
        Some(())
    }

    fn join_late(&mut self, dice: &mut Dice) -> Option<()> {
        let judge = |(rank, first, second): (usize, usize, usize)| {
            let items = &self.flat.rank_items[rank];
            let (early, late) = (calls(&items[first..second]), items[second].calls());
            let is_apart =
                |a: &Call| late.iter().all(|b| a.comm != b.comm && !self.share_a_buffer(a, b, false));
            let has_thread = items.iter().any(|item| matches!(item, Item::Join(_)));
            (!has_thread && !is_in_capture(items, first))
                .then(|| ((rank, first, second), early.into_iter().all(is_apart)))
        };
        let places = self.neighbours().into_iter().filter(|_| self.allows(Feature::Threads));
        let (rank, first, second) = choose(dice, places.filter_map(judge).collect())?;
        hand_over(&mut self.flat.rank_items[rank], first, second, second + 1);
        Some(())
    }

    /// The calls that a fault may touch, by rank and index, and whether each is last in its order.
    fn single_calls(&self) -> Vec<((usize, usize), bool)> {
        let mut places = Vec::new();
        for rank in self.flat.ranks() {
            let calls = calls(&self.flat.rank_items[rank]);
            for (index, call) in calls.iter().enumerate() {
                if self.is_shared(rank, call) && !self.has_a_double(rank, call) {
                    let is_last = !calls[index + 1..].iter().any(|later| share_an_order(call, later));
                    places.push(((rank, index), is_last));
                }
            }
        }
        places
    }

    fn skip(&mut self, dice: &mut Dice) -> Option<()> {
        let (rank, index) = choose(dice, self.single_calls())?;
        collcheck_sim::flat::retain_calls(&mut self.flat.rank_items[rank], &mut |at| at != index);
        Some(())
    }

    fn ungroup(&mut self, dice: &mut Dice) -> Option<()> {
        let judge = |(rank, at): (usize, usize)| {
            let calls = self.flat.rank_items[rank][at].calls();
            let shared: Vec<_> = calls.iter().filter(|call| self.is_shared(rank, call)).collect();
            let collectives: Vec<_> = shared.iter().filter(|call| !call.has_messages()).collect();
            let parts_collectives = collectives.windows(2).any(|pair| pair[0].comm == pair[1].comm);
            (shared.len() > 1).then_some(((rank, at), !parts_collectives && shared.len() == calls.len()))
        };
        let (rank, at) = choose(dice, self.places().filter_map(judge).collect())?;
        let items = &mut self.flat.rank_items[rank];
        let apart: Vec<_> = items[at].calls().into_iter().cloned().map(Item::Call).collect();
        items.splice(at..=at, apart);
        Some(())
    }

    fn merge(&mut self, dice: &mut Dice) -> Option<()> {
        let judge = |(rank, first, second): (usize, usize, usize)| {
            let items = &self.flat.rank_items[rank];
            let (early, late) = (items[first].calls(), items[second].calls());
            let nonblocking = |call: &Call| call.comm.map(|comm| self.flat.comms[comm].nonblocking);
            let fits = |a: &Call, b: &Call| {
                let both_collectives = a.comm == b.comm && !a.has_messages() && !b.has_messages();
                nonblocking(a) == nonblocking(b) && !both_collectives && !self.share_a_buffer(a, b, false)
            };
            let launches =
                second == first + 1 && early.iter().chain(&late).all(|call| call.verb.communicates());
            let allowed = |a: &Call, b: &Call| match a.comm == b.comm {
                true => self.allows(Feature::MixedKernels) || !are_mixed(a.verb, b.verb),
                false => self.allows(Feature::SpanningGroups),
            };
            let mut pairs = early.iter().flat_map(|&a| late.iter().map(move |&b| (a, b)));
            // A collective of one member would take effect ahead of the rest of the group.
            (launches && pairs.clone().all(|(a, b)| allowed(a, b) && !self.share_a_buffer(a, b, true)))
                .then(|| ((rank, first), pairs.all(|(a, b)| fits(a, b))))
        };
        if !self.allows(Feature::Groups) {
            return None;
        }
        let (rank, at) = choose(dice, self.neighbours().into_iter().filter_map(judge).collect())?;
        let items = &mut self.flat.rank_items[rank];
        let together = calls(&items[at..at + 2]).into_iter().cloned().map(Item::Call).collect();
        items.splice(at..at + 2, [Item::Group(together)]);
        Some(())
    }

    fn change_argument(&mut self, dice: &mut Dice) -> Option<()> {
        let ((rank, index), _) = dice.any(self.single_calls())?;
        let call = calls(&self.flat.rank_items[rank])[index].clone();
        let members = self.flat.members(call.comm?, rank);
        let mut changes = Vec::new();
        // A smaller count still fits the buffers.
        if let Some(part) = dice.any((0..call.counts.len()).filter(|&part| call.counts[part] > 1)) {
            let mut counts = call.counts.clone();
            counts[part] -= 1;
            changes.push(Call { counts, ..call.clone() });
        }
        if call.verb.communicates()
            && !call.verb.is_one_sided()
            && self.mix.features.contains(&Feature::PrivateMemory)
        {
            let dtype = dice.any(self.mix.dtypes.iter().copied().filter(|&dtype| dtype != call.dtype));
            changes.extend(dtype.map(|dtype| Call {
                dtype,
                reads: Default::default(),
                writes: Default::default(),
                ..call.clone()
            }));
        }
        if call.verb.reduces() {
            let op = dice.any(self.mix.ops.iter().copied().filter(|&op| op != call.op));
            changes.extend(op.map(|op| Call { op, ..call.clone() }));
        }
        if call.verb.has_root() || call.verb.is_message() {
            let is_new = |&target: &usize| {
                target as i64 != call.target && (call.verb.has_root() || members[target] != rank)
            };
            let target = dice.any((0..members.len()).filter(is_new));
            changes.extend(target.map(|target| Call { target: target as i64, ..call.clone() }));
        }
        *calls_mut(&mut self.flat.rank_items[rank]).swap_remove(index) = dice.any(changes)?;
        Some(())
    }
}
