//! Where two ranks' sequences of calls part ways.
//!
//! NCCL pairs calls by position, so a skipped call shows only later, as a mismatch or as a last
//! call with no partner. Here the sequences are aligned by what else is known of each call (its
//! stack, line, loop variables and buffers) to find the call that was really left out.

use std::cmp::Ordering;
use std::hash::BuildHasher;

use collcheck_sim::expand::Frame;
use collcheck_sim::plan::{Job, Port};
use collcheck_sim::program::{Transfer, without_wrappers};
use collcheck_sim::{DType, NameId, ReduceOp, Verb, WorldRank};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use crate::fork::Fork;
use crate::phrase::{At, CallDescriber};

/// What matched calls must agree on. A send and a recv count as one verb, and all signals are alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Signature {
    pub verb: Verb,
    pub count: u64,
    pub dtype: DType,
    pub op: ReduceOp,
    pub root: i64,
    pub tag: Option<NameId>,
}

impl Signature {
    pub fn of(transfer: &Transfer) -> Self {
        let Transfer { verb, count, dtype, op, target, tag, .. } = *transfer;
        if verb.is_one_sided() {
            return Self { verb: Verb::Signal, count: 0, dtype: DType::F32, op, root: 0, tag };
        }
        let (verb, root) = if verb.is_message() { (Verb::Send, 0) } else { (verb, target) };
        Self { verb, count, dtype, op, root, tag }
    }

    /// Whether the two move the same amount of data between the same ranks.
    pub fn fits(self, other: Self) -> bool {
        (self.verb, self.count, self.dtype, self.op, self.root)
            == (other.verb, other.count, other.dtype, other.op, other.root)
    }

    pub fn agrees(self, other: Self) -> bool {
        self.fits(other) && self.tag.zip(other.tag).is_none_or(|(ours, theirs)| ours == theirs)
    }
}

/// One rank's calls at one port.
pub(crate) struct Track(Vec<Item>);

struct Item {
    at: At,
    /// `None` for a barrier, an init or a destroy.
    signature: Option<Signature>,
    /// A hash of its `at`, or else of its place in the text.
    site: u64,
    /// Hashes of the loop variables, of those with the procedures, and of the buffers.
    loops: u64,
    frames: u64,
    buffers: u64,
    /// Hashes of its stack and of its module. A send and its recv never share those, and so have none.
    stack: Option<(u64, u64)>,
    /// The hash of a send's or a recv's stack.
    end: Option<u64>,
    step: Option<u32>,
}

type Likeness = fn(&Item, &Item) -> bool;

/// Ways to tell that two agreeing calls are the same one, the surest first.
const LIKENESS: [Likeness; 5] = [
    |a, b| a.site == b.site && a.frames == b.frames,
    |a, b| a.loops == b.loops && a.buffers == b.buffers,
    |a, b| a.loops == b.loops,
    |a, b| a.site == b.site,
    |_, _| true,
];

/// The same for recorded calls. The last makes do with the stack, since ranks can hold different modules.
const LIKENESS_OF_STACKS: [Likeness; 2] = [
    |a, b| a.stack.is_some() && a.stack == b.stack,
    |a, b| a.stack.zip(b.stack).is_some_and(|(ours, theirs)| ours.0 == theirs.0),
];

/// How many different pairs of stacks are looked into, where two tracks differ.
const MOST_FORKS: usize = 256;
/// So many pairs of unlike calls in a row can agree by chance. More are meant to meet, as under DDP's `join`.
const MOST_BY_CHANCE: usize = 4;

/// How many messages in a row one end is taken to add or skip, at most.
const MOST_ODD_MESSAGES: usize = 4;

/// A call of one track that the other lacks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Surplus {
    pub index: usize,
    /// How many calls just before it cannot be told from it, so that any may be the one.
    pub lookalikes: usize,
    /// How many calls in a row the other lacks, from this one on.
    pub len: usize,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Divergence {
    OursHasMore(Surplus),
    TheirsHasMore(Surplus),
    /// The same calls in another order. Their call at the mismatch comes at this index of ours.
    Reordered(usize),
    Arguments,
}

impl Track {
    pub fn new(describer: CallDescriber<'_>, job: &Job<'_>, rank: WorldRank, port: Port) -> Self {
        let offers = (0..).map_while(|index| job.plan(rank).offer(port, index));
        let mut stacks = FxHashMap::default();
        let item = |(step, op)| {
            let at = At::step(job, rank, step, op);
            let transfer = describer.transfer(at);
            let buffers = FxBuildHasher.hash_one(transfer.map(|transfer| transfer.input.or(transfer.output)));
            let caller = describer.caller(at);
            let is_message = describer.action(at).verb().is_some_and(Verb::has_peer);
            let stack = caller.and_then(|caller| {
                let hash = || FxBuildHasher.hash_one(without_wrappers(describer.stack(at)));
                Some((
                    *stacks.entry(caller.stack?).or_insert_with(hash),
                    FxBuildHasher.hash_one(&caller.module),
                ))
            });
            Item {
                at,
                stack: stack.filter(|_| !is_message),
                end: stack.filter(|_| is_message).map(|(stack, _)| stack),
                step: caller.and_then(|caller| caller.step),
                signature: transfer.as_ref().map(Signature::of),
                site: match describer.origin(at) {
                    Some(origin) => FxBuildHasher.hash_one(origin),
                    None => FxBuildHasher.hash_one(describer.span(at).range()),
                },
                loops: 0,
                frames: 0,
                buffers,
            }
        };
        let mut items: Vec<Item> = offers.map(item).collect();
        let mut left = items.iter_mut().peekable();
        describer.program.trace(rank, |call, frames| {
            while let Some(item) = left.next_if(|item| item.at.call == call) {
                let loops = frames.iter().filter(|frame| matches!(frame, Frame::Loop { .. }));
                item.loops = loops.fold(0, |hash, frame| FxBuildHasher.hash_one((hash, frame)));
                item.frames = FxBuildHasher.hash_one(frames);
            }
            left.peek().is_some()
        });
        Self(items)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn at(&self, index: usize) -> At {
        self.0[index].at
    }

    pub fn get(&self, index: usize) -> Option<At> {
        self.0.get(index).map(|item| item.at)
    }

    /// Its call at `index`, if that comes from elsewhere in the recorded program than the other track's.
    pub fn unlike(&self, other: &Self, index: usize) -> Option<At> {
        let own = self.0.get(index)?;
        (own.stack? != other.0.get(index)?.stack?).then_some(own.at)
    }

    /// The first call that `shorter` lacks, if it is this track with some calls left out.
    pub fn surplus_over(&self, shorter: &Self) -> Option<Surplus> {
        // A rank that skips a whole step numbers the later ones differently, and so seems to lack the last.
        let by_step = self.surplus_by(shorter, &[|a, b| LIKENESS_OF_STACKS[0](a, b) && a.step == b.step]);
        (by_step.filter(|surplus| surplus.index < shorter.len()))
            .or_else(|| self.surplus_by(shorter, &LIKENESS_OF_STACKS))
            .or_else(|| self.surplus_by(shorter, &LIKENESS))
    }

    /// The same, for two ranks that run the same lines.
    pub fn surplus_over_twin(&self, shorter: &Self) -> Option<Surplus> {
        self.surplus_by(shorter, &LIKENESS[..1])
    }

    fn surplus_by(&self, shorter: &Self, likeness: &[Likeness]) -> Option<Surplus> {
        if shorter.len() >= self.len() {
            return None;
        }
        likeness.iter().find_map(|like| {
            let same = |a: &Item, b: &Item| a.agrees(b) && like(a, b);
            let mut rest = self.0.iter();
            shorter.0.iter().all(|wanted| rest.any(|item| same(item, wanted))).then(|| {
                let index = self.0.iter().zip(&shorter.0).take_while(|(a, b)| same(a, b)).count();
                let lookalikes =
                    self.0[..index].iter().rev().take_while(|item| same(item, &self.0[index])).count();
                let is_lacked = |item: &&Item| shorter.0.get(index).is_none_or(|next| !same(item, next));
                Surplus { index, lookalikes, len: self.0[index..].iter().take_while(is_lacked).count() }
            })
        })
    }

    /// The calls that one track has and the other passes over, going by their stacks, if those begin no later
    /// than `index`. Neither track need be whole, since a recording ends soon after ranks disagree.
    pub fn by_stacks(&self, describer: CallDescriber<'_>, theirs: &Self, index: usize) -> Option<Divergence> {
        if self.0.first().is_some_and(|item| item.end.is_some()) {
            return self.by_ends(theirs, index);
        }
        let (tracks, mut seen) = ([self, theirs], FxHashSet::default());
        let pairs = self.0.iter().zip(&theirs.0).take(index + 1).enumerate();
        let forks = pairs.filter(|(_, (a, b))| {
            a.stack.zip(b.stack).is_some_and(|(a, b)| a != b && seen.insert([a.min(b), a.max(b)]))
        });
        forks.take(MOST_FORKS).find_map(|(start, _)| {
            let (side, len) = passed_over(describer, tracks, start, index)?;
            let surplus = Surplus { index: start, lookalikes: 0, len };
            Some(if side == 0 {
                Divergence::OursHasMore(surplus)
            } else {
                Divergence::TheirsHasMore(surplus)
            })
        })
    }

    /// The same for the two ends of a link. A send from one line usually meets a recv from one line, so the
    /// odd calls are those without which the fewest different pairs of stacks meet.
    fn by_ends(&self, theirs: &Self, index: usize) -> Option<Divergence> {
        let (tracks, mut seen) = ([self, theirs], FxHashSet::default());
        let pairs = self.0.iter().zip(&theirs.0).enumerate();
        let firsts: Vec<_> =
            pairs.filter(|(_, (a, b))| seen.insert((a.end, b.end))).map(|(k, _)| k).collect();
        let starts = firsts.iter().filter(|&&start| start <= index).take(MOST_FORKS);
        let shifts = starts.flat_map(|&start| {
            (1..=MOST_ODD_MESSAGES).flat_map(move |len| [0, 1].map(|side| (start, len, side)))
        });
        let scored = shifts.filter_map(|(start, len, side)| {
            let (longer, shorter) = (&tracks[side].0, &tracks[1 - side].0);
            let rest = longer.get(start + len..).filter(|rest| !rest.is_empty())?;
            let mut times: FxHashMap<_, usize> = FxHashMap::default();
            for (a, b) in longer[..start].iter().chain(rest).zip(shorter) {
                *times.entry((a.agrees(b).then_some(a.end)?, b.end)).or_default() += 1;
            }
            // Where the recording was cut off, a shift needs the evidence that its first pair meets again.
            let unexplained = longer.len().abs_diff(shorter.len() + len);
            let is_borne_out = unexplained == 0 || times[&(rest[0].end, shorter[start].end)] > 1;
            (is_borne_out && times.len() < firsts.len()).then_some((
                unexplained,
                times.len(),
                len,
                start,
                side,
            ))
        });
        let (_, _, len, start, side) = scored.min()?;
        let surplus = Surplus { index: start, lookalikes: 0, len };
        Some(if side == 0 { Divergence::OursHasMore(surplus) } else { Divergence::TheirsHasMore(surplus) })
    }

    /// The other end's call that meets a message from the odd one's line at other times.
    pub fn usual_partner(&self, shorter: &Self, surplus: Surplus) -> Option<At> {
        let own = self.0[..surplus.index].iter().chain(self.0.iter().skip(surplus.index + surplus.len));
        let mut pairs = own.zip(&shorter.0);
        pairs.find(|(own, _)| own.end == self.0[surplus.index].end).map(|(_, partner)| partner.at)
    }

    /// One message for each stack other than that of `at`.
    pub fn with_other_stacks(&self, at: At) -> Vec<At> {
        let own = self.0.iter().find(|item| item.at == at).map(|item| item.end);
        let mut seen = FxHashSet::from_iter(own);
        self.0.iter().filter(|item| seen.insert(item.end)).map(|item| item.at).collect()
    }

    /// Whether either track's call at `index` has met its like before, and so is not meant for the other.
    pub fn have_met_their_likes(&self, other: &Self, index: usize) -> bool {
        let stack = |item: &Item| item.stack.map(|(stack, _)| stack);
        let wanted = [self, other].map(|track| stack(&track.0[index]));
        let mut pairs = self.0[..index].iter().zip(&other.0).map(|(a, b)| (stack(a), stack(b)));
        wanted[0] != wanted[1] && pairs.any(|(a, b)| a.is_some() && a == b && wanted.contains(&a))
    }

    /// After how many calls from `start` on this track comes to the other's call there, and then agrees
    /// with it up to `index`.
    fn rejoins(&self, other: &Self, start: usize, index: usize) -> Option<usize> {
        let wanted = &other.0[start];
        let len =
            self.0[start..].iter().position(|item| item.stack == wanted.stack && item.agrees(wanted))?;
        let pairs = self.0[start + len..].iter().zip(&other.0[start..]);
        pairs.take(index + 1 - start).all(|(a, b)| a.agrees(b)).then_some(len)
    }

    /// Why the two tracks first disagree at `index`.
    pub fn divergence(&self, theirs: &Self, index: usize) -> Divergence {
        let explains = |surplus: &Surplus| surplus.index <= index;
        if let Some(surplus) = self.surplus_over(theirs).filter(explains) {
            return Divergence::OursHasMore(surplus);
        }
        if let Some(surplus) = theirs.surplus_over(self).filter(explains) {
            return Divergence::TheirsHasMore(surplus);
        }
        if let Some(later) = self.reordering(theirs, index) {
            return Divergence::Reordered(later);
        }
        // With further faults later on, look for a short shift after which the tracks agree again.
        let in_step = |ours: usize, other: usize| {
            self.0
                .iter()
                .skip(ours)
                .zip(theirs.0.iter().skip(other))
                .take(3)
                .filter(|(a, b)| a.agrees(b))
                .count()
                == 3
        };
        let surplus = Surplus { index, lookalikes: 0, len: 1 };
        let is_same_call = LIKENESS[0](&self.0[index], &theirs.0[index]);
        let mut shifts = (1..=8).filter(|_| !is_same_call && !in_step(index + 1, index + 1));
        match self.len().cmp(&theirs.len()) {
            Ordering::Greater if shifts.any(|shift| in_step(index + shift, index)) => {
                Divergence::OursHasMore(surplus)
            }
            Ordering::Less if shifts.any(|shift| in_step(index, index + shift)) => {
                Divergence::TheirsHasMore(surplus)
            }
            _ => Divergence::Arguments,
        }
    }

    fn reordering(&self, theirs: &Self, index: usize) -> Option<usize> {
        let mut balance: FxHashMap<_, i64> = FxHashMap::default();
        let mut pairs = self.0[index..].iter().zip(&theirs.0[index..]);
        let len = 1 + pairs.position(|(a, b)| {
            for (signature, change) in [(a.signature, 1), (b.signature, -1)] {
                if *balance.entry(signature).and_modify(|count| *count += change).or_insert(change) == 0 {
                    balance.remove(&signature);
                }
            }
            balance.is_empty()
        })?;
        (index + 1..index + len).find(|&later| self.0[later].signature == theirs.0[index].signature)
    }
}

/// Which track has calls from `start` on that the other passes over, and how many. The two have different
/// stacks there, which ranks that reach one collective from different lines have too.
fn passed_over(
    describer: CallDescriber<'_>,
    tracks: [&Track; 2],
    start: usize,
    index: usize,
) -> Option<(usize, usize)> {
    let items = tracks.map(|track| &track.0[start]);
    let (calls, verbs) = (items.map(|item| item.at), items.map(|item| describer.action(item.at).verb()));
    let fork = Fork::new(describer, calls);
    let are_two_ways = |fork: &Fork<'_>| {
        let is_new_pair = || verbs[0] == verbs[1] && !tracks[0].have_met_their_likes(tracks[1], start);
        fork.choice().is_some() || (fork.are_both_in_branches() && is_new_pair())
    };
    if fork.as_ref().is_some_and(are_two_ways) {
        return None;
    }
    let lens = [0, 1].map(|side| tracks[side].rejoins(tracks[1 - side], start, index));
    let previous = start.checked_sub(1).map(|before| tracks[0].at(before));
    if let Some(fork) = &fork
        && let Some(side) =
            fork.first(describer, calls, previous).filter(|&side| fork.own(side).next().is_some())
    {
        let is_made_by_both =
            |side: usize| tracks[1 - side].0.iter().any(|item| item.stack == items[side].stack);
        let mut pairs = tracks[0].0.iter().zip(&tracks[1].0).take(index + 1).skip(start);
        let stays_apart = index - start <= MOST_BY_CHANCE && pairs.all(|(a, b)| a.stack != b.stack);
        let is_cut_off = stays_apart && (fork.is_optional(side) || is_made_by_both(0) || is_made_by_both(1));
        // Where it never gets to the other's call, only the calls in its own branch are known to be odd.
        let is_in_branch = |item: &&Item| {
            Fork::new(describer, [item.at, calls[side]]).is_none_or(|own| own.depth > fork.depth)
        };
        let own = || tracks[side].0[start..].iter().take_while(is_in_branch).count();
        return lens[side].or_else(|| is_cut_off.then(own)).map(|len| (side, len));
    }
    match lens {
        [Some(len), None] => Some((0, len)),
        [None, Some(len)] => Some((1, len)),
        _ => None,
    }
}

impl Item {
    fn agrees(&self, other: &Self) -> bool {
        self.signature.zip(other.signature).is_none_or(|(ours, theirs)| ours.agrees(theirs))
    }
}

impl Surplus {
    /// The doubt that remains, if any.
    pub fn caveat(self, describer: CallDescriber<'_>, track: &Track) -> Option<String> {
        (self.lookalikes > 0).then(|| {
            // The replays of one call all have its tag, and a recorded program has no way to give one.
            let at = track.at(self.index);
            let remedy = if describer.replay(at).is_some() || describer.caller(at).is_some() {
                ""
            } else {
                "; a `tag` on each would tell"
            };
            format!(
                "{} calls in a row look alike, from {} on, so any of them may be the odd one{remedy}",
                self.lookalikes + 1,
                describer.location(track.at(self.index - self.lookalikes))
            )
        })
    }
}
