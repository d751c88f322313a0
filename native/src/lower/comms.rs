//! Which calls of different processes make one communicator, and from that, who the ranks are.
//!
//! A rank is a device of one process that is in some communicator. Ranks are numbered as in the largest.

use std::collections::HashMap;

use collcheck_notes::{Origin, What};
use collcheck_sim::{IndexMap, IndexSet};
use serde_json::{Value, json};

use crate::notes::Process;

/// As many as a recording may have.
pub(super) const MOST_RANKS: usize = 4096;

/// What all members agree on. `turn` counts a member's earlier calls that are otherwise the same.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    Id { id: u64, size: usize, turn: usize },
    All { process: usize, first_seat: u32, size: usize },
    Split { parent: usize, turn: usize, colour: i32 },
    Shrink { parent: usize, turn: usize, without: Vec<i32>, is_aborting: bool },
    Grow { parent: usize, turn: usize, size: usize },
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Holder {
    Device {
        process: usize,
        device: u32,
    },
    /// A member that the others wait for, and that never came.
    Absent(usize),
}

#[derive(Default)]
pub(super) struct Comm {
    /// The parts of a split share it.
    pub id: String,
    /// World ranks.
    pub members: Vec<usize>,
    pub is_nonblocking: bool,
    /// Each with its rank if it gave one, or in a split its key.
    callers: Vec<(Holder, i32)>,
}

#[derive(Default)]
pub(super) struct Comms {
    all: IndexMap<Key, Comm>,
    /// By world rank.
    pub ranks: IndexSet<Holder>,
    /// By process and seat: the communicator, and who has it.
    seats: HashMap<(usize, u32), (usize, Holder)>,
}

impl Comms {
    /// `expected` is how many ranks the job should have, or 0.
    pub fn new(processes: &[Process], expected: usize) -> Self {
        /// Of a grow that adds to a communicator whose new members have grown it again.
        const MOST_PASSES: usize = 64;
        let (mut comms, mut grows) = (Self::default(), HashMap::new());
        for _ in 0..MOST_PASSES {
            let known = grows.len();
            comms.all.values_mut().for_each(|comm| comm.callers.clear());
            comms.gather(processes, &mut grows);
            if grows.len() == known {
                break;
            }
        }
        let holders = comms.members(expected);
        let mut roots = Vec::from_iter((0..holders.len()).filter(|&comm| comms.parent(comm).is_none()));
        roots.sort_by_key(|&comm| std::cmp::Reverse(holders[comm].len()));
        comms.ranks.extend(roots.iter().flat_map(|&comm| &holders[comm]).chain(holders.iter().flatten()));
        comms.ranks.extend(comms.all.values().flat_map(|comm| &comm.callers).map(|caller| caller.0));
        let mut ids = IndexSet::default();
        for (index, holders) in holders.iter().enumerate() {
            let members =
                Vec::from_iter(holders.iter().filter_map(|holder| comms.ranks.get_index_of(holder)));
            let (key, comm) = comms.all.get_index(index).expect("each has its holders");
            let is_world =
                roots.first() == Some(&index) && members.len() == comms.ranks.len() && !comm.is_nonblocking;
            let id = match key {
                _ if is_world => "world".to_owned(),
                Key::Split { parent, turn, .. } => {
                    format!("split{}", 1 + ids.insert_full((comms.all[*parent].id.clone(), *turn)).0)
                }
                _ => format!("comm{}", 1 + ids.insert_full((String::new(), index)).0),
            };
            (comms.all[index].id, comms.all[index].members) = (id, members);
        }
        // A name has one mode. A member whose calls block is then seen to poll at once.
        let nonblocking =
            IndexSet::from_iter(comms.all.values().filter(|it| it.is_nonblocking).map(|it| it.id.clone()));
        comms.all.values_mut().for_each(|comm| comm.is_nonblocking = nonblocking.contains(&comm.id));
        comms
    }

    /// `grows` has the parent and the turn of each id that was made for a grow.
    fn gather(&mut self, processes: &[Process], grows: &mut HashMap<u64, (usize, usize)>) {
        let mut uses = HashMap::<_, usize>::new();
        for (process, calls) in processes.iter().map(|process| &process.calls).enumerate() {
            let (mut handles, mut turns) = (HashMap::new(), HashMap::<_, usize>::new());
            for call in calls.iter().filter(|call| call.nccl_error().is_none()) {
                let (seats, origin, blocking) = match &call.note.what {
                    What::Init { seats, origin, blocking } => (seats, origin, blocking),
                    What::Handle { seat, comm } => {
                        handles.extend(self.seats.get(&(process, *seat)).map(|&seat| (*comm, seat)));
                        continue;
                    }
                    What::GrowId { comm, id } => {
                        let turn = |seat| turns.get(&(seat, "grow", Vec::new())).copied().unwrap_or(0);
                        grows.extend(handles.get(comm).map(|&seat| (*id, (seat.0, turn(seat)))));
                        continue;
                    }
                    _ => continue,
                };
                let mut child = |parent: &u64, kind: &'static str, without: &[i32]| {
                    let seat @ (parent, holder) = *handles.get(parent)?;
                    let turn = turns.entry((seat, kind, without.to_vec())).or_default();
                    *turn += 1;
                    Some((parent, *turn - 1, holder))
                };
                let sized =
                    |size: i32| usize::try_from(size).ok().filter(|size| (1..=MOST_RANKS).contains(size));
                for (place, seat) in (0..).zip(seats) {
                    let own = Holder::Device { process, device: seat.device };
                    let mut identify = || match *origin {
                        Origin::Id { id, size, rank } => {
                            let size = sized(size).filter(|_| (0..size).contains(&rank))?;
                            let used = uses.entry((id, size, rank)).or_default();
                            *used += 1;
                            let grown =
                                grows.get(&id).map(|&(parent, turn)| Key::Grow { parent, turn, size });
                            Some((grown.unwrap_or(Key::Id { id, size, turn: *used - 1 }), own, rank))
                        }
                        Origin::All {} => Some((
                            Key::All { process, first_seat: seats[0].id, size: sized(seats.len() as i32)? },
                            own,
                            place,
                        )),
                        Origin::Split { ref parent, colour, key } => {
                            let (parent, turn, holder) = child(parent, "split", &[])?;
                            Some((Key::Split { parent, turn, colour: colour.max(-1) }, holder, key))
                        }
                        Origin::Shrink { ref parent, ref without, is_aborting } => {
                            let mut without = without.clone();
                            without.sort_unstable();
                            let (parent, turn, holder) = child(parent, "shrink", &without)?;
                            Some((Key::Shrink { parent, turn, without, is_aborting }, holder, -1))
                        }
                        Origin::Grow { ref parent, size } => {
                            let (parent, turn, holder) = child(parent, "grow", &[])?;
                            Some((Key::Grow { parent, turn, size: sized(size)? }, holder, -1))
                        }
                    };
                    let Some((key, holder, rank)) = identify() else { continue };
                    let entry = self.all.entry(key);
                    let comm = entry.index();
                    entry.or_default().callers.push((holder, rank));
                    let is_inherited =
                        self.parent(comm).is_some_and(|parent| self.all[parent].is_nonblocking);
                    self.all[comm].is_nonblocking |= blocking.map_or(is_inherited, |blocks| !blocks);
                    self.seats.insert((process, seat.id), (comm, holder));
                }
            }
        }
    }

    /// By communicator, in its order. A parent comes before its children.
    fn members(&self, expected: usize) -> Vec<Vec<Holder>> {
        let mut known =
            IndexSet::from_iter(self.all.values().flat_map(|comm| &comm.callers).map(|caller| caller.0));
        let mut all: Vec<Vec<Holder>> = Vec::new();
        for (key, Comm { callers, .. }) in &self.all {
            let members = match key {
                _ if callers.is_empty() => Vec::new(),
                Key::Split { colour: ..0, .. } => Vec::new(),
                Key::Split { parent, .. } => {
                    let key = |holder: &Holder| {
                        callers.iter().find(|caller| caller.0 == *holder).map(|caller| caller.1)
                    };
                    let mut members =
                        Vec::from_iter(all[*parent].iter().copied().filter(|it| key(it).is_some()));
                    members.sort_by_key(key);
                    members
                }
                Key::Shrink { parent, without, .. } => (0..)
                    .zip(&all[*parent])
                    .filter(|(rank, _)| !without.contains(rank))
                    .map(|(_, it)| *it)
                    .collect(),
                Key::Id { size, .. } | Key::All { size, .. } => {
                    self.filled(Vec::new(), *size, callers, &mut known, expected)
                }
                Key::Grow { parent, size, .. } => {
                    self.filled(all[*parent].clone(), *size, callers, &mut known, expected)
                }
            };
            all.push(members);
        }
        all
    }

    /// Adds the callers at their ranks. One that is missing is taken to be who has its rank in another communicator
    /// of this size, or else somebody new while the job lacks ranks, or else anybody.
    fn filled(
        &self,
        mut members: Vec<Holder>,
        size: usize,
        callers: &[(Holder, i32)],
        known: &mut IndexSet<Holder>,
        expected: usize,
    ) -> Vec<Holder> {
        let at = |callers: &[(Holder, i32)], rank: usize| {
            callers.iter().find(|it| it.1 == rank as i32).map(|it| it.0)
        };
        for rank in members.len()..size {
            let is_free =
                |holder: &Holder| !members.contains(holder) && callers.iter().all(|it| it.0 != *holder);
            let alike =
                self.all.iter().filter(|(key, _)| matches!(key, Key::Id { size: own, .. } if *own == size));
            let holder = at(callers, rank)
                .filter(|holder| !members.contains(holder))
                .or_else(|| alike.filter_map(|(_, comm)| at(&comm.callers, rank)).find(is_free))
                .or_else(|| known.iter().copied().find(is_free).filter(|_| known.len() >= expected.max(size)))
                .unwrap_or(Holder::Absent(known.len()));
            known.insert(holder);
            members.push(holder);
        }
        members
    }

    pub fn get(&self, comm: usize) -> &Comm {
        &self.all[comm]
    }

    pub fn parent(&self, comm: usize) -> Option<usize> {
        match *self.all.get_index(comm)?.0 {
            Key::Id { .. } | Key::All { .. } => None,
            Key::Split { parent, .. } | Key::Shrink { parent, .. } | Key::Grow { parent, .. } => Some(parent),
        }
    }

    pub fn rank(&self, process: usize, device: u32) -> Option<usize> {
        self.ranks.get_index_of(&Holder::Device { process, device })
    }

    pub fn process(&self, rank: usize) -> Option<usize> {
        if let Holder::Device { process, .. } = self.ranks[rank] { Some(process) } else { None }
    }

    /// The communicator, and the rank that has it.
    pub fn seat(&self, process: usize, seat: u32) -> Option<(usize, usize)> {
        let (comm, holder) = self.seats.get(&(process, seat))?;
        Some((*comm, self.ranks.get_index_of(holder)?))
    }

    /// The `comm` events of those that the rank makes, each after its parent's.
    pub fn declarations(&self, rank: usize) -> Vec<Value> {
        let is_maker =
            |comm: &usize| self.all[*comm].callers.iter().any(|caller| caller.0 == self.ranks[rank]);
        let mut wanted = Vec::from_iter((0..self.all.len()).filter(is_maker));
        // A new member of a grow was never in the old one.
        let mut next = 0;
        while let Some(&comm) = wanted.get(next) {
            wanted.extend(self.parent(comm).filter(|parent| !wanted.contains(parent)));
            next += 1;
        }
        wanted.sort_unstable();
        let declaration = |index: usize| {
            let (key, comm) = self.all.get_index(index).expect("it was just listed");
            let mut fields = json!({ "id": comm.id, "members": comm.members });
            match key {
                Key::Id { .. } | Key::All { .. } => {}
                Key::Split { parent, .. } => fields["parent"] = json!(self.all[*parent].id),
                Key::Grow { parent, .. } => fields["grown_from"] = json!(self.all[*parent].id),
                Key::Shrink { parent, is_aborting, .. } => {
                    (fields["shrunk_from"], fields["aborting"]) =
                        (json!(self.all[*parent].id), json!(is_aborting));
                }
            }
            if comm.is_nonblocking {
                fields["nonblocking"] = json!(true);
            }
            json!({ "comm": fields })
        };
        wanted.into_iter().map(declaration).collect()
    }
}
