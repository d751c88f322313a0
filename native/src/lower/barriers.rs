//! Which calls of pthreads' and MPI's barriers meet, and which ranks meet there.

use std::collections::{BTreeSet, HashMap};

use collcheck_notes::What;
use collcheck_sim::{IndexMap, IndexSet};
use serde_json::{Value, json};

use super::comms::Comms;
use super::threads::Reach;
use crate::notes::Process;

/// One thread's call: its process, the call's index there, and the thread.
type Arrival = (usize, usize, u32);

#[derive(Default)]
pub(super) struct Barriers {
    /// By process and call.
    rounds: HashMap<(usize, usize), Round>,
    /// The communicators that only barriers use: each with a name, what tells it from others, and its members.
    comms: IndexSet<(&'static str, String, Vec<usize>)>,
}

#[derive(Clone)]
pub(super) struct Round {
    /// `None` if fewer than two ranks meet.
    pub comm: Option<String>,
    /// Those of this process that take part.
    pub threads: Vec<u32>,
}

pub(super) const SAME_THREAD: &str = "same_thread";

impl Barriers {
    pub fn new(processes: &[Process], comms: &Comms, reach: &[Reach]) -> Self {
        let (mut pthreads, mut mpi) = (IndexMap::<_, Vec<_>>::default(), IndexMap::<_, Vec<_>>::default());
        for (index, process) in processes.iter().enumerate() {
            let mut turns = HashMap::<_, usize>::new();
            for (call, note) in process.calls.iter().map(|call| &call.note).enumerate() {
                match (&note.what, &process.mpi) {
                    (What::Barrier { key, count, time_ns }, _) => {
                        let arrivals =
                            pthreads.entry((&process.header.host, key, *count as usize)).or_default();
                        arrivals.push((*time_ns, (index, call, note.thread)));
                    }
                    (What::MpiBarrier { members }, Some((job, _))) => {
                        let turn = turns.entry(members).and_modify(|turn| *turn += 1).or_default();
                        mpi.entry((job, members, *turn)).or_default().push((index, call, note.thread));
                    }
                    _ => {}
                }
            }
        }
        let mut barriers = Self::default();
        let of_thread = |&(process, _, thread): &Arrival| reach[process].of(thread);
        let of_process =
            |process: usize| (0..comms.ranks.len()).filter(move |&rank| comms.process(rank) == Some(process));
        for ((_, key, count), mut timed) in pthreads {
            timed.sort_unstable();
            let all = Vec::from_iter(timed.into_iter().map(|(_, arrival)| arrival));
            for round in all.chunks(count.max(1)) {
                // Those that are missing are the ones that came before, or else anybody who could.
                let members = match round.len() == count {
                    true => round.iter().flat_map(of_thread).collect(),
                    false if all.len() > count => all.iter().flat_map(of_thread).collect(),
                    false if key.contains(':') => (0..comms.ranks.len()).collect(),
                    false => of_process(round[0].0).collect(),
                };
                barriers.add(("pthread_barrier", key.clone(), members), round);
            }
        }
        for ((job, members, _), round) in mpi {
            let is_member = |process: &Process| {
                process.mpi.as_ref().is_some_and(|(own, rank)| own == job && members.contains(rank))
            };
            let absent = (0..processes.len())
                .filter(|&it| is_member(&processes[it]) && round.iter().all(|came| came.0 != it));
            let ranks = round.iter().flat_map(of_thread).chain(absent.flat_map(of_process)).collect();
            barriers.add(("mpi", job.clone(), ranks), &round);
        }
        barriers
    }

    fn add(&mut self, (name, key, members): (&'static str, String, BTreeSet<usize>), round: &[Arrival]) {
        let comm = self.comm(name, key, &members);
        for &(process, call, _) in round {
            let threads = round.iter().filter(|other| other.0 == process).map(|other| other.2).collect();
            self.rounds.insert((process, call), Round { comm: comm.clone(), threads });
        }
    }

    /// Its id, unless it would have fewer than two members.
    pub fn comm(&mut self, name: &'static str, key: String, members: &BTreeSet<usize>) -> Option<String> {
        let index = (members.len() > 1)
            .then(|| self.comms.insert_full((name, key, members.iter().copied().collect())).0)?;
        Some(self.id(index))
    }

    fn id(&self, index: usize) -> String {
        let name = self.comms[index].0;
        match self.comms[..index].iter().filter(|other| other.0 == name).count() {
            0 => name.to_owned(),
            earlier => format!("{name}{}", earlier + 1),
        }
    }

    pub fn round(&self, process: usize, call: usize) -> Option<Round> {
        self.rounds.get(&(process, call)).cloned()
    }

    pub fn declarations(&self, rank: usize) -> impl Iterator<Item = Value> {
        self.comms.iter().enumerate().filter(move |(_, comm)| comm.2.contains(&rank)).map(
            |(index, (name, _, members))| {
                let mut fields = json!({ "id": self.id(index), "members": members });
                if *name == SAME_THREAD {
                    fields["desc"] =
                        json!("one thread drives these ranks in turn, so calls that must meet belong between ncclGroupStart and ncclGroupEnd");
                }
                json!({ "comm": fields })
            },
        )
    }
}
