//! What comes between rounds: local work, waits and barriers.

use collcheck_sim::Verb;
use collcheck_sim::flat::{Call, Range};
use collcheck_sim::float::is_float;
use smallvec::smallvec;

use crate::recovery::timed;
use crate::{Builder, Dice, Feature};

impl Builder<'_> {
    pub fn may_work(&mut self, dice: &mut Dice) {
        for (feature, verb) in [(Feature::Compute, Verb::Compute), (Feature::Copy, Verb::Copy)] {
            if self.tries(dice, feature, 25) {
                let (call, ranks) = (self.local_work(dice, verb), self.flat.ranks());
                let ranks = if dice.chance(60) { ranks.collect() } else { dice.some(ranks, usize::MAX) };
                self.push(&ranks, &call);
            }
        }
    }

    pub fn interlude(&mut self, dice: &mut Dice) {
        self.may_work(dice);
        self.may_replay(dice);
        self.may_read_or_free(dice);
        if self.tries(dice, Feature::HostSyncs, 25) {
            let ranks = dice.some(self.flat.ranks(), usize::MAX);
            self.push(&ranks, &Call::new(dice.pick(&[Verb::Sync, Verb::SyncDevice])));
        }
        if self.tries(dice, Feature::HostBarriers, 25) {
            let instance = dice.pick(&self.instances);
            self.init(instance.comm);
            self.push(&instance.members, &Call::on(Verb::HostBarrier, instance.comm));
        }
        if self.tries(dice, Feature::Timeouts, 25) {
            let ranks = dice.some(self.flat.ranks(), usize::MAX);
            self.push(&ranks, &timed(Call::new(Verb::Sync)));
        }
        self.may_end_one(dice, 8);
    }

    fn local_work(&mut self, dice: &mut Dice, verb: Verb) -> Call {
        let usage = self.usage(dice.pick(&self.dtypes));
        let len = self.counts.next(dice, usage.dtype);
        let (input, output) = (self.input(dice, usage, len), self.output(dice, usage, len));
        self.release_buffers();
        let mut call = Call { reads: smallvec![Range { len: Some(len), ..input }], ..Call::new(verb) };
        if verb == Verb::Copy {
            self.flow(usage, input, output);
            call.writes = smallvec![output];
        } else {
            self.store(None, output);
            call.writes = smallvec![Range { len: Some(len), ..output }];
            // Without a tag, each replay would compute another function.
            if self.captured_flows.is_some() && self.mix.features.contains(&Feature::Tags) {
                call.tag = Some(format!("t{}", self.tags));
                self.tags += 1;
            }
            // What `compute` writes is a hash of what it reads, which no bound on rounding survives.
            if usage.free && is_float(usage.dtype) {
                call.reads.clear();
            }
        }
        call
    }
}
