//! Windows, and exchanges of one-sided calls between them.
//!
//! A receiver's `signal` and `wait_signal` have its inbox among their `writes`, which is not printed. So
//! fences put its other uses of the inbox before the first or after the second.

use collcheck_sim::Verb;
use collcheck_sim::flat::{Call, Item, Range};
use smallvec::{SmallVec, smallvec};

use crate::comms::CommInstance;
use crate::{Builder, Dice, Feature};

/// A sender and a receiver, as communicator ranks.
type Link = (usize, usize);

impl Builder<'_> {
    /// Adds from one to `most` operations, and says how many.
    pub fn exchange_or_round(&mut self, dice: &mut Dice, most: usize) -> usize {
        if self.tries(dice, Feature::Windows, 40)
            && let Some(instance) = dice.any(self.instances.iter().filter(|it| it.members.len() > 1).cloned())
        {
            self.exchange(dice, &instance);
            return 1;
        }
        self.round(dice, most)
    }

    /// Every member has a part in it, since a rank's first one-sided call waits for the others' first.
    fn exchange(&mut self, dice: &mut Dice, instance: &CommInstance) {
        self.init(instance.comm);
        let members = instance.members.len();
        let (shift, hub) = (dice.between(1, members - 1), dice.below(members));
        let spokes = (0..members).filter(|&spoke| spoke != hub);
        let (links, parts): (Vec<Link>, usize) = match dice.below(4) {
            0 => (spokes.map(|spoke| (spoke, hub)).collect(), members),
            1 => (spokes.map(|spoke| (hub, spoke)).collect(), 1),
            _ => ((0..members).map(|from| (from, (from + shift) % members)).collect(), 1),
        };
        let usage = self.usage(dice.pick(&self.dtypes));
        let (count, old_buffers) = (self.counts.next(dice, usage.dtype), self.flat.buffers.len());
        let len = count * parts as u64;
        let inbox = self.output(dice, usage, len);
        let is_captured = self.captured_flows.is_some();
        let to = |verb, peer: usize| Call { target: peer as i64, ..Call::on(verb, instance.comm) };
        let guard = |verb, peer| Call { writes: smallvec![inbox], ..to(verb, peer) };
        for step in 0..dice.between(1, 2) {
            let outbox = self.input(dice, usage, count);
            self.register(instance, inbox.buffer);
            self.register(instance, outbox.buffer);
            // Each receiver says when its inbox is free.
            if step > 0 || is_captured || inbox.buffer < old_buffers {
                let signals = links.iter().map(|&(from, at)| (at, guard(Verb::Signal, from)));
                let waits = links.iter().map(|&(from, at)| (from, to(Verb::WaitSignal, at)));
                self.launch(dice, instance, signals.chain(waits).collect());
            }
            // A replayed signal waits until the one before it is waited for, so a graph has no two in a row.
            let halves = if !is_captured && count > 1 && dice.chance(25) { 2 } else { 1 };
            let mut calls = Vec::new();
            for &(from, at) in &links {
                for half in 0..halves {
                    let (start, end) = (count * half / halves, count * (half + 1) / halves);
                    let part = (from % parts) as u64 * count;
                    let put = Call {
                        dtype: usage.dtype,
                        counts: smallvec![end - start],
                        reads: smallvec![Range { start: outbox.start + start, ..outbox }],
                        writes: smallvec![Range { start: inbox.start + part + start, ..inbox }],
                        ..to(Verb::Put, at)
                    };
                    calls.push((from, put));
                }
            }
            let counts = SmallVec::from_iter((halves > 1).then_some(halves));
            let wait = |from| Call { counts: counts.clone(), ..guard(Verb::WaitSignal, from) };
            calls.extend(links.iter().map(|&(from, at)| (at, wait(from))));
            self.launch(dice, instance, calls);
            self.flow(usage, outbox, inbox);
            if self.tries(dice, Feature::Copy, 80) {
                let kept = self.output(dice, usage, len);
                self.flow(usage, inbox, kept);
                let reads = smallvec![Range { len: Some(len), ..inbox }];
                self.push(
                    &instance.members,
                    &Call { reads, writes: smallvec![kept], ..Call::new(Verb::Copy) },
                );
            }
        }
        self.release_buffers();
    }

    /// Each member makes its own of these calls in order, some as a group.
    fn launch(&mut self, dice: &mut Dice, instance: &CommInstance, calls: Vec<(usize, Call)>) {
        for (member, &rank) in instance.members.iter().enumerate() {
            let own = calls.iter().filter(|(maker, _)| *maker == member);
            let mut items: Vec<_> = own.map(|(_, call)| Item::Call(call.clone())).collect();
            if items.len() > 1 && self.tries(dice, Feature::Groups, 50) {
                items = vec![Item::Group(items)];
            }
            self.push_items(items.into_iter().map(|item| (rank, item)));
        }
    }

    fn register(&mut self, instance: &CommInstance, buffer: usize) {
        if !self.windows.contains(&(instance.clone(), buffer)) {
            self.windows.push((instance.clone(), buffer));
            self.push(
                &instance.members,
                &Call { comm: Some(instance.comm), ..whole(Verb::Register, buffer) },
            );
        }
    }

    /// Its graphs must be gone.
    pub fn may_deregister(&mut self, dice: &mut Dice, comm: usize) {
        let windows: Vec<_> = self.windows.iter().filter(|(it, _)| it.comm == comm).cloned().collect();
        if !windows.is_empty() && self.tries(dice, Feature::HostSyncs, 60) {
            self.push(&self.ranks_in(comm), &Call::new(Verb::SyncDevice));
            for (instance, buffer) in windows {
                self.push(&instance.members, &Call { comm: Some(comm), ..whole(Verb::Deregister, buffer) });
            }
        }
    }
}

/// A call that names a whole buffer.
pub(crate) fn whole(verb: Verb, buffer: usize) -> Call {
    Call { writes: smallvec![Range { buffer, start: 0, len: None }], ..Call::new(verb) }
}
