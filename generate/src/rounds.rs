//! Rounds: sets of matched calls, of which each rank makes its share in one launch.

use collcheck_sim::{DType, ReduceOp, Verb};
use smallvec::{SmallVec, smallvec};

use crate::comms::CommInstance;
use crate::values::Usage;
use crate::{Builder, Dice, Feature};
use collcheck_sim::flat::{Call, Item};

/// Each member's calls on one communicator.
type Kernels = SmallVec<[Vec<Call>; 4]>;

/// Whether one is a message, and the other a collective that NCCL makes of messages.
pub(crate) fn are_mixed(a: Verb, b: Verb) -> bool {
    let has_messages = |verb: Verb| verb.is_message() || verb == Verb::AllToAllV;
    a.is_made_of_messages() && has_messages(b) || b.is_made_of_messages() && has_messages(a)
}

impl Builder<'_> {
    /// Adds from one to `most` operations, and says how many.
    pub fn round(&mut self, dice: &mut Dice, most: usize) -> usize {
        let grouped = self.tries(dice, Feature::Groups, 50);
        let spanning = grouped && self.tries(dice, Feature::SpanningGroups, 55);
        let mut instances = dice.shuffled(&self.instances);
        let has_peers = |instance: &&CommInstance| instance.members.len() > 1;
        if self.verbs.iter().all(|&verb| verb == Verb::Send) && instances.iter().any(has_peers) {
            instances.retain(has_peers);
        }
        let nonblocking = |instance: &CommInstance| self.flat.comms[instance.comm].nonblocking;
        let first = nonblocking(instances[0]);
        instances.retain(|instance| nonblocking(instance) == first);
        instances.truncate(if spanning { dice.between(2, 3).min(most) } else { 1 });
        let instances = SmallVec::<[_; 3]>::from_iter(instances.into_iter().cloned());

        let mut launches: Kernels = smallvec![Vec::new(); self.flat.rank_items.len()];
        let (mut operations, old_buffers) = (0, self.flat.buffers.len());
        for (done, instance) in instances.iter().enumerate() {
            self.init(instance.comm);
            let room = most - operations - (instances.len() - done - 1);
            let count = if grouped { dice.between(1, room.min(if spanning { 2 } else { 3 })) } else { 1 };
            for (&rank, calls) in instance.members.iter().zip(self.kernels(dice, instance, count, grouped)) {
                match launches[rank].is_empty() {
                    true => launches[rank] = calls,
                    false => launches[rank].extend(calls),
                }
            }
            operations += count;
        }
        self.may_alloc(dice, old_buffers);
        let (is_shared, may_nest) = (self.allows(Feature::SharedThread), self.allows(Feature::NestedGroups));
        let launch = |(rank, mut calls): (usize, Vec<Call>)| {
            let is_group =
                calls.len() > 1 || (!calls.is_empty() && (is_shared || (grouped && dice.chance(50))));
            if !is_group {
                return Some((rank, Item::Call(calls.pop()?)));
            }
            let mut items: Vec<_> = calls.into_iter().map(Item::Call).collect();
            if items.len() > 1 && may_nest && dice.chance(25) {
                let inner = items.split_off(dice.below(items.len()));
                items.push(Item::Group(inner));
            }
            Some((rank, Item::Group(items)))
        };
        self.push_items(launches.into_iter().enumerate().filter_map(launch));
        self.release_buffers();
        operations
    }

    fn kernels(
        &mut self,
        dice: &mut Dice,
        instance: &CommInstance,
        operations: usize,
        grouped: bool,
    ) -> Kernels {
        let mut kernels = Kernels::from_iter(instance.members.iter().map(|_| Vec::with_capacity(operations)));
        let mut verbs = SmallVec::<[Verb; 16]>::from_slice(&self.verbs);
        for _ in 0..operations {
            let verb = dice.pick(&verbs);
            if !self.allows(Feature::MixedKernels) {
                verbs.retain(|next| !are_mixed(verb, *next));
            }
            match verb {
                Verb::Send => self.messages(dice, instance, grouped, &mut kernels),
                _ => self.collective(dice, instance, verb, &mut kernels),
            }
        }
        // The order of sends against recvs is each rank's own affair.
        for calls in &mut kernels {
            let last = dice.pick(&[None, Some(Verb::Send), Some(Verb::Recv)]);
            if calls.iter().all(|call| call.verb != Verb::AllToAllV && !call.verb.is_made_of_messages()) {
                calls.sort_by_key(|call| Some(call.verb) == last);
            }
        }
        kernels
    }

    fn transfer(&mut self, dice: &mut Dice, verb: Verb, instance: &CommInstance) -> Call {
        let dtype = dice.pick(&self.dtypes);
        let tag = self.tries(dice, Feature::Tags, 60).then(|| format!("t{}", self.tags));
        self.tags += 1;
        Call { dtype, tag, counts: smallvec![self.counts.next(dice, dtype)], ..Call::on(verb, instance.comm) }
    }

    fn collective(&mut self, dice: &mut Dice, instance: &CommInstance, verb: Verb, kernels: &mut Kernels) {
        let members = instance.members.len();
        let mut call = self.transfer(dice, verb, instance);
        let mut usage = self.usage(call.dtype);
        if verb.has_root() {
            call.target = dice.below(members) as i64;
        }
        if verb.reduces() {
            call.op = dice.pick(&self.ops);
            // NCCL's one-rank scaling kernel has no fp8 form (device/onerank.cu).
            if members == 1 && matches!(call.dtype, DType::F8E4M3 | DType::F8E5M2) {
                let others = self.mix.ops.iter().copied().filter(|&op| op != ReduceOp::Avg);
                call.op = dice.any(others).unwrap_or(call.op);
            }
            usage.reduction = Some((call.op, members as u32));
        }
        let mut row = |builder: &mut Self| -> SmallVec<[u64; 2]> {
            (0..members).map(|_| builder.counts.next(dice, call.dtype)).collect()
        };
        let mut sent = Vec::new();
        match verb {
            Verb::AllToAllV => sent.extend((0..members).map(|_| row(self))),
            _ if call.is_uneven() => call.counts = row(self),
            _ => {}
        }
        for (me, kernel) in kernels.iter_mut().enumerate() {
            kernel.push(call.clone());
            if let (Some(own), Some(counts)) = (kernel.last_mut(), sent.get(me)) {
                (own.counts, own.recv_counts) = (counts.clone(), sent.iter().map(|row| row[me]).collect());
            }
        }
        if !self.tries(dice, Feature::PrivateMemory, 25) {
            self.give_buffers(dice, usage, kernels);
        }
    }

    /// To each member's last call. All use the same buffers.
    fn give_buffers(&mut self, dice: &mut Dice, usage: Usage, kernels: &mut Kernels) {
        let calls = SmallVec::<[_; 8]>::from_iter(kernels.iter_mut().filter_map(|kernel| kernel.last_mut()));
        let lengths = calls.iter().enumerate().map(|(me, call)| call.lengths(me, calls.len()));
        let (read, written) = lengths.fold((0, 0), |most, next| (next.0.max(most.0), next.1.max(most.1)));
        let in_place = calls[0].in_place_offsets(0).is_some() && self.takes(dice, Feature::InPlace, 45);
        let input = self.input(dice, usage, if in_place { read.max(written) } else { read });
        let output = if in_place { input } else { self.output(dice, usage, written) };
        self.flow(usage, input, output);
        for call in calls {
            (call.reads, call.writes, call.in_place) = (smallvec![input], smallvec![output], in_place);
        }
    }

    fn messages(&mut self, dice: &mut Dice, instance: &CommInstance, grouped: bool, kernels: &mut Kernels) {
        let members = instance.members.len();
        let to_self = grouped && self.tries(dice, Feature::SelfMessages, if members == 1 { 100 } else { 20 });
        if members == 1 && !to_self {
            return;
        }
        let shift = if to_self { 0 } else { dice.between(1, members - 1) };
        let (from, ring) = (dice.below(members), (0..members).map(|from| (from, (from + shift) % members)));
        let to = (from + shift) % members;
        // Within one wave no rank sends twice or receives twice, so its messages can share buffers.
        let is_wide = grouped && members > 2 && self.takes(dice, Feature::WideGroups, 30);
        let waves: Vec<Vec<(usize, usize)>> = match if grouped { dice.below(5) } else { 0 } {
            ways if is_wide => {
                let spokes = (0..members).filter(|&peer| peer != from);
                let both = spokes.flat_map(|peer| [(from, peer), (peer, from)]);
                both.filter(|&(sender, _)| ways > 1 || (sender == from) == (ways == 0))
                    .map(|it| vec![it])
                    .collect()
            }
            0 => vec![vec![(from, to)]],
            1 => vec![vec![(from, to)], vec![(to, from)]],
            2 => vec![vec![(from, to)]; 2],
            3 => vec![ring.collect()],
            _ => vec![ring.clone().collect(), ring.map(|(from, to)| (to, from)).collect()],
        };
        for wave in waves {
            let mut send = self.transfer(dice, Verb::Send, instance);
            let mut recv = Call { verb: Verb::Recv, ..send.clone() };
            if !self.tries(dice, Feature::PrivateMemory, 25) {
                let (usage, count) = (self.usage(send.dtype), send.counts[0]);
                let (input, output) = (self.input(dice, usage, count), self.output(dice, usage, count));
                self.flow(usage, input, output);
                (send.reads, recv.writes) = (smallvec![input], smallvec![output]);
            }
            for (from, to) in wave {
                kernels[from].push(Call { target: to as i64, ..send.clone() });
                kernels[to].push(Call { target: from as i64, ..recv.clone() });
            }
        }
    }
}
