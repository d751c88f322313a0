//! Walking to the edge between verdicts, where a wrong rule of the model is likeliest to show.

use collcheck_sim::Verb;
use collcheck_sim::expand::expand_flat;
use collcheck_sim::flat::{Call, Item};
use collcheck_verify::{Settings, Verdict, verdicts};

use crate::{Builder, Dice, Fault, Feature, own_settings};

const STEPS: usize = 40;
/// For each step's check.
const BUDGET: u64 = 200_000;

impl Builder<'_> {
    /// Keeps each change that leaves the schedule `safe`. One time in three it ends with the last
    /// change that made it hang. `None` if no change did.
    pub fn walk_to_edge(&mut self, dice: &mut Dice) -> Option<()> {
        let mut beyond = None;
        for _ in 0..STEPS {
            let before = self.flat.clone();
            match self.change(dice).and_then(|()| self.verdict()) {
                Some(Verdict::Safe) => {}
                Some(Verdict::MayHang | Verdict::Hangs) => {
                    beyond = Some(std::mem::replace(&mut self.flat, before))
                }
                _ => self.flat = before,
            }
        }
        let beyond = beyond?;
        if dice.chance(33) {
            self.flat = beyond;
        }
        Some(())
    }

    fn verdict(&self) -> Option<Verdict> {
        let program = expand_flat(&self.flat).ok()?;
        verdicts(&[program], |program| Settings { budget: Some(BUDGET), ..own_settings(program) }).pop()
    }

    fn change(&mut self, dice: &mut Dice) -> Option<()> {
        match dice.below(8) {
            0..3 => self.plant_in_launches(dice, Fault::Swap),
            3 | 4 => self.plant_in_launches(dice, Fault::Regroup),
            5 => self.plant_in_fences(dice, Fault::LateJoin, &[]),
            6 => {
                let (rank, at) = dice.any(self.places()).filter(|_| self.allows(Feature::HostSyncs))?;
                let items = &mut self.flat.rank_items[rank];
                // No real run can be made to wait for a launch that it has given up on.
                let is_timed = items[at].calls().iter().any(|call| call.timeout_ms.is_some());
                (!is_timed).then(|| items.insert(at + 1, Item::Call(Call::new(Verb::SyncDevice))))
            }
            _ => {
                let is_wait = |&(rank, at): &(usize, usize)| {
                    let waits = [Verb::Sync, Verb::SyncDevice, Verb::SyncEvent, Verb::Wait];
                    matches!(&self.flat.rank_items[rank][at], Item::Call(call) if waits.contains(&call.verb))
                };
                let (rank, at) = dice.any(self.places().filter(is_wait))?;
                self.flat.rank_items[rank].remove(at);
                Some(())
            }
        }
    }
}
