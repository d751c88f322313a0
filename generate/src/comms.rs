//! Overlapping communicators, and their lives from `init` to `destroy`.

use std::collections::BTreeSet;

use collcheck_sim::Verb;

use crate::{Builder, Dice, Feature};
use collcheck_sim::flat::{Call, Comm, Flat, Item, Members, Shape};

/// One communicator: a name, and one of the member lists that it stands for.
#[derive(Clone, PartialEq)]
pub(crate) struct CommInstance {
    pub comm: usize,
    pub members: Members,
}

impl Builder<'_> {
    pub fn declare_comms(&mut self, dice: &mut Dice) {
        let kinds = [Feature::Splits, Feature::Lists].into_iter().filter(|&kind| self.allows(kind));
        let kinds = Vec::from_iter(kinds);
        for name in ["a", "b", "c", "d"].into_iter().take(dice.between(1, 4)).filter(|_| !kinds.is_empty()) {
            let shape = if dice.pick(&kinds) == Feature::Lists { self.list(dice) } else { self.split(dice) };
            let comm = self.flat.comms.len();
            let late_parent = matches!(shape, Shape::Split { parent, .. } if self.unborn.contains(&parent));
            if late_parent || self.tries(dice, Feature::Init, 60) {
                self.unborn.insert(comm);
            }
            let nonblocking = self.tries(dice, Feature::Nonblocking, 65);
            self.flat.comms.push(Comm { name: name.to_owned(), shape, nonblocking, desc: None });
        }
        let fewest = self.fewest_members();
        for comm in 0..self.flat.comms.len() {
            for rank in self.flat.ranks() {
                let members = self.flat.members(comm, rank);
                if members.len() >= fewest && members[0] == rank {
                    self.instances.push(CommInstance { comm, members });
                }
            }
        }
    }

    pub fn fewest_members(&self) -> usize {
        if self.allows(Feature::OneMember) { 1 } else { self.flat.rank_items.len().min(2) }
    }

    fn list(&self, dice: &mut Dice) -> Shape {
        let mut members = dice.shuffled(self.flat.ranks());
        members.truncate(dice.between(self.fewest_members(), members.len()));
        Shape::Lists(vec![members])
    }

    fn split(&self, dice: &mut Dice) -> Shape {
        let parent = if dice.chance(65) { Flat::WORLD } else { dice.below(self.flat.comms.len()) };
        let ranks = self.flat.rank_items.len();
        let (kinds, outsiders) =
            (dice.between(1, ranks.div_ceil(self.fewest_members()).min(4)), dice.chance(25));
        let mut colour = |rank: usize| if outsiders && dice.chance(25) { -1 } else { (rank % kinds) as i64 };
        let colours: Vec<_> = self.flat.ranks().map(&mut colour).collect();
        Shape::Split { parent, colours: dice.shuffled(colours) }
    }

    /// A round on some of the ranks, and one after others have joined them. Says how many operations.
    pub fn grow(&mut self, dice: &mut Dice) -> usize {
        let mut old = dice.shuffled(self.flat.ranks());
        let mut added = old.split_off(dice.between(self.fewest_members().min(old.len() - 1), old.len() - 1));
        added.truncate(dice.between(1, added.len()));
        let (parent, members) = (self.flat.comms.len(), old.iter().chain(&added).copied().collect());
        for (name, shape) in
            [("old", Shape::Lists(vec![old.clone()])), ("grown", Shape::Grow { parent, added })]
        {
            self.flat.comms.push(Comm { name: name.to_owned(), shape, nonblocking: false, desc: None });
        }
        let mut operations = 0;
        if old.len() >= self.fewest_members() {
            operations +=
                self.first_round(dice, CommInstance { comm: parent, members: Members::from_slice(&old) });
            self.push(&old, &Call::new(Verb::SyncDevice));
        }
        self.unborn.insert(parent + 1);
        operations + self.first_round(dice, CommInstance { comm: parent + 1, members })
    }

    /// One operation on a new communicator, which later rounds may use too.
    fn first_round(&mut self, dice: &mut Dice, instance: CommInstance) -> usize {
        let others = std::mem::replace(&mut self.instances, vec![instance]);
        let operations = self.round(dice, 1);
        self.instances.extend(others);
        operations
    }

    pub fn ranks_in(&self, comm: usize) -> Members {
        self.flat.ranks().filter(|&rank| !self.flat.members(comm, rank).is_empty()).collect()
    }

    /// Makes sure that `comm` exists.
    pub fn init(&mut self, comm: usize) {
        if !self.unborn.remove(&comm) {
            return;
        }
        let callers = match self.flat.comms[comm].shape {
            Shape::Split { parent, .. } => {
                self.init(parent);
                parent
            }
            _ => comm,
        };
        self.push(&self.ranks_in(callers), &Call::on(Verb::Init, comm));
    }

    pub fn init_all(&mut self) {
        self.unborn.clone().into_iter().for_each(|unborn| self.init(unborn));
    }

    /// Now and then ends a communicator other than `world`, if there is one to spare. Says whether it tried.
    pub fn may_end_one(&mut self, dice: &mut Dice, percent: usize) -> bool {
        let is_aborted = self.tries(dice, Feature::Aborts, percent);
        if !is_aborted && !self.tries(dice, Feature::Destroy, percent) {
            return false;
        }
        let names = self.instances.iter().map(|instance| instance.comm).filter(|&comm| comm != Flat::WORLD);
        let Some(comm) = dice.any(names) else { return true };
        // Its splits could not be made later.
        self.init_all();
        self.instances.retain(|instance| instance.comm != comm);
        self.destroy_graphs(comm);
        self.may_deregister(dice, comm);
        if self.tries(dice, Feature::Revokes, 80) {
            self.revoke(comm);
        } else if is_aborted {
            self.settle(comm);
        } else if self.tries(dice, Feature::Finalize, 60) {
            let mut item = Item::Call(Call::on(Verb::Finalize, comm));
            if self.allows(Feature::SharedThread) {
                item = Item::Group(vec![item]);
            }
            self.push_items(self.ranks_in(comm).into_iter().map(|rank| (rank, item.clone())));
        }
        // A shared thread must take the communicators of the name in the same order as the others.
        let end = Call::on(if is_aborted { Verb::Abort } else { Verb::Destroy }, comm);
        let comms: BTreeSet<_> = self.flat.ranks().map(|rank| self.flat.members(comm, rank)).collect();
        comms.iter().for_each(|members| self.push(members, &end));
        true
    }

    pub fn tear_down(&mut self, dice: &mut Dice) {
        // A name that nobody inits exists from the start, which its parent might not.
        self.init_all();
        while self.may_end_one(dice, 65) {}
        if self.instances.iter().any(|instance| instance.comm == Flat::WORLD)
            && (self.tries(dice, Feature::Graphs, 40) || self.tries(dice, Feature::Windows, 40))
        {
            self.destroy_graphs(Flat::WORLD);
            self.may_deregister(dice, Flat::WORLD);
        }
    }
}
