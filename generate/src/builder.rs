//! One attempt at a schedule: what this seed allows, and the order of the stages.

use std::collections::BTreeSet;

use collcheck_sim::{Attr, DType, Favour, ReduceOp, Verb};

use crate::comms::CommInstance;
use crate::counts::Counts;
use crate::graphs::Graph;
use crate::memory::{Flow, Held};
use crate::values::Contents;
use crate::{Dice, Fault, Feature, Mix};
use collcheck_sim::flat::{Call, Flat, Item, calls_mut};

pub(crate) const STREAMS: [&str; 3] = ["s1", "s2", "s3"];

/// 0 is `main`.
pub(crate) fn stream_name(stream: usize) -> Option<String> {
    stream.checked_sub(1).map(|index| STREAMS[index].to_owned())
}

/// These would hold a shared thread while it is needed on another rank, or cannot be had with one.
const NOT_SHARED: [Feature; 10] = [
    Feature::Init,
    Feature::Nonblocking,
    Feature::Threads,
    Feature::Shrinks,
    Feature::Crashes,
    Feature::Graphs,
    Feature::NoMixing,
    Feature::Windows,
    Feature::Revokes,
    Feature::Grows,
];

pub(crate) struct Builder<'m> {
    pub mix: &'m Mix,
    pub flat: Flat,
    /// By feature, whether this seed allows it.
    on: [bool; Feature::ALL.len()],
    /// Those of its features that do not show in the calls.
    pub used: BTreeSet<Feature>,
    pub verbs: Vec<Verb>,
    pub dtypes: Vec<DType>,
    pub ops: Vec<ReduceOp>,
    pub counts: Counts,
    /// The communicators that rounds may still use.
    pub instances: Vec<CommInstance>,
    /// The names that are due an `init`.
    pub unborn: BTreeSet<usize>,
    /// By buffer.
    pub held: Vec<Held>,
    /// By buffer. They are written out only with the text.
    pub contents: Vec<Contents>,
    pub tags: usize,
    pub graphs: Vec<Graph>,
    /// How many captures have begun.
    pub captures: usize,
    /// During a capture, what its calls have done to the buffers so far.
    pub captured_flows: Option<Vec<Flow>>,
    /// Each buffer that has been registered, and where.
    pub windows: Vec<(CommInstance, usize)>,
    /// How many visits a shared thread has made.
    visits: u32,
}

impl<'m> Builder<'m> {
    pub fn new(dice: &mut Dice, mix: &'m Mix, fault: Option<Fault>) -> Self {
        let ranks = dice.between(*mix.ranks.start() as usize, *mix.ranks.end() as usize);
        let mut needed = fault.map_or(&[][..], Fault::needs).to_vec();
        if !mix.wanted.is_empty() {
            needed.extend(dice.some(mix.wanted.iter().copied(), 3));
        }
        let has_windows =
            || Mix::calls().all(|verb| mix.calls.contains(&verb)) || mix.wanted.contains(&Feature::Windows);
        let mut chosen = Vec::with_capacity(Feature::ALL.len());
        chosen.extend(
            (mix.features.iter().copied())
                .filter(|&feature| feature != Feature::Windows || has_windows())
                .filter(|feature| dice.chance(percent(*feature)) || needed.contains(feature))
                .filter(|&feature| brings(feature).iter().all(|other| mix.features.contains(other))),
        );
        let is_shared = chosen.contains(&Feature::SharedThread)
            && ranks > 1
            && needed.iter().all(|it| !NOT_SHARED.contains(it));
        chosen.retain(|it| if is_shared { !NOT_SHARED.contains(it) } else { *it != Feature::SharedThread });
        let mut on = [false; Feature::ALL.len()];
        chosen.iter().flat_map(|it| brings(*it).iter().chain([it])).for_each(|&it| on[it as usize] = true);
        on[Feature::Streams as usize] &= on[Feature::Events as usize] || on[Feature::HostSyncs as usize];
        let mut verbs = dice.some(Mix::calls().filter(|verb| mix.calls.contains(verb)), 8);
        if mix.calls.contains(&Verb::Send) && dice.chance(if fault.is_some() { 65 } else { 45 }) {
            verbs.extend(vec![Verb::Send; verbs.len().div_ceil(2)]);
        }
        Self {
            mix,
            flat: Flat::new(ranks),
            verbs,
            dtypes: dice.some(mix.dtypes.iter().copied(), 3),
            ops: dice.some(mix.ops.iter().copied(), 5),
            counts: Counts::new(mix.max_count, |feature| on[feature as usize]),
            on,
            used: BTreeSet::new(),
            instances: Vec::new(),
            unborn: BTreeSet::new(),
            held: Vec::new(),
            contents: Vec::new(),
            tags: 0,
            graphs: Vec::new(),
            captures: 0,
            captured_flows: None,
            windows: Vec::new(),
            visits: 0,
        }
    }

    /// `None` if the schedule has no place for the fault.
    pub fn build(mut self, dice: &mut Dice, fault: Option<Fault>) -> Option<Self> {
        self.declare_comms(dice);
        self.share_threads(dice);
        let (size, ranks) = (self.mix.size as usize, self.flat.rank_items.len());
        let mut left = dice.between(size.div_ceil(3), size);
        self.flat.rank_items.iter_mut().for_each(|items| items.reserve(2 * left));
        self.flat.buffers.reserve(2 * left);
        self.held.reserve(2 * left);
        self.contents.reserve(2 * left);
        while left > 0 {
            left -= if left > 1 && ranks > 1 && self.tries(dice, Feature::Grows, 40) {
                self.on[Feature::Grows as usize] = false;
                self.grow(dice)
            } else if self.tries(dice, Feature::Graphs, 45) {
                self.capture(dice, left)
            } else {
                self.exchange_or_round(dice, left)
            };
            self.interlude(dice);
        }
        self.recover(dice);
        self.tear_down(dice);
        self.assume(dice);
        self.assign_streams(dice);
        // Fences are placed after a fault of order, so that a race does not hide the hang.
        fault.map_or(Some(()), |fault| self.plant_in_launches(dice, fault))?;
        let fences = self.place_fences(dice);
        fault.map_or(Some(()), |fault| self.plant_in_fences(dice, fault, &fences))?;
        self.spawn_threads(dice);
        Some(self)
    }

    pub fn allows(&self, feature: Feature) -> bool {
        self.on[feature as usize]
    }

    /// Whether to use `feature` here.
    pub fn tries(&self, dice: &mut Dice, feature: Feature, percent: usize) -> bool {
        self.allows(feature) && dice.chance(percent)
    }

    /// Likewise, for a feature that cannot be told from the finished calls.
    pub fn takes(&mut self, dice: &mut Dice, feature: Feature, percent: usize) -> bool {
        let taken = self.tries(dice, feature, percent);
        self.used.extend(taken.then_some(feature));
        taken
    }

    pub fn push(&mut self, ranks: &[usize], call: &Call) {
        self.push_items(ranks.iter().map(|&rank| (rank, Item::Call(call.clone()))));
    }

    /// A shared thread makes them in one visit. The number before that is left for fences.
    pub fn push_items(&mut self, items: impl Iterator<Item = (usize, Item)>) {
        self.visits += 2;
        let is_shared = self.allows(Feature::SharedThread);
        for (rank, item) in items {
            if is_shared {
                self.flat.rank_items[rank].push(Item::Visit(self.visits));
            }
            self.flat.rank_items[rank].push(item);
        }
    }

    /// It leaves out `async-host` where no setting of NCCL's would grant it.
    fn assume(&mut self, dice: &mut Dice) {
        if self.takes(dice, Feature::Assumptions, 100) {
            let holds_host = self.allows(Feature::Init) && self.allows(Feature::Nonblocking);
            let favours = Favour::ALL.iter().copied().filter(|&it| it != Favour::AsyncHost || !holds_host);
            self.flat.assumed = dice.some(favours, 3).into_iter().collect();
        }
    }

    /// Ranks need not agree on streams, so each has its own habit.
    fn assign_streams(&mut self, dice: &mut Dice) {
        if !self.allows(Feature::Streams) {
            return;
        }
        let streams = dice.between(2, STREAMS.len() + 1);
        for items in &mut self.flat.rank_items {
            let by_comm = dice.chance(50);
            for call in calls_mut(items) {
                if call.verb.takes(Attr::Stream) {
                    let index =
                        call.comm.filter(|_| by_comm).unwrap_or_else(|| dice.below(streams)) % streams;
                    call.stream = stream_name(index);
                }
            }
        }
    }
}

/// How many of 100 seeds have the feature on.
fn percent(feature: Feature) -> usize {
    match feature {
        Feature::NoMixing => 4,
        Feature::SharedThread | Feature::Crashes | Feature::Revokes | Feature::Grows => 8,
        Feature::Graphs | Feature::Windows | Feature::Memory => 15,
        Feature::LargeCounts | Feature::Aborts | Feature::Shrinks | Feature::Timeouts => 12,
        Feature::Threads | Feature::Assumptions => 15,
        Feature::OneMember | Feature::PrivateMemory | Feature::Tags => 25,
        Feature::Nonblocking | Feature::Init | Feature::Destroy | Feature::HostBarriers => 35,
        Feature::Splits | Feature::Lists | Feature::Groups | Feature::Reuse | Feature::FreeFloats => 75,
        _ => 60,
    }
}

/// The features that one is made of.
fn brings(feature: Feature) -> &'static [Feature] {
    match feature {
        Feature::SharedThread => &[Feature::Groups],
        Feature::Timeouts | Feature::Memory => &[Feature::HostSyncs],
        Feature::NoMixing => &[Feature::Graphs, Feature::HostSyncs],
        Feature::Grows => &[Feature::Lists, Feature::Init, Feature::HostSyncs],
        Feature::Revokes => &[Feature::HostSyncs, Feature::HostBarriers, Feature::Destroy],
        Feature::Aborts | Feature::Crashes => &[Feature::HostSyncs, Feature::HostBarriers],
        Feature::Shrinks => &[Feature::HostSyncs, Feature::HostBarriers, Feature::Init],
        _ => &[],
    }
}
