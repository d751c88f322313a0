//! Members that register their windows in different orders.
//!
//! NCCL pairs windows by position, so a put then lands in another buffer than the program means. A schedule says what
//! is meant by names. Notes have none, but they have each window's size and the place where it was allocated.

use collcheck_notes::What;
use collcheck_sim::IndexMap;

use super::steps::Steps;
use crate::notes::Process;

#[derive(Clone)]
pub(super) struct Registered {
    /// The communicator, and the rank.
    pub seat: (usize, usize),
    pub block: usize,
    pub size_bytes: u64,
    /// A stack.
    pub allocated_at: Option<u32>,
    /// By its position.
    pub name: String,
}

/// If the lists have the same items in different orders: the position in `first` of each item of `own`.
fn positions<T: PartialEq>(first: &[T], own: &[T]) -> Option<Vec<usize>> {
    if first.len() != own.len() || first == own {
        return None;
    }
    let mut free = Vec::from_iter((0..own.len()).filter(|&at| first[at] != own[at]));
    let position = |at: usize| {
        if first[at] == own[at] {
            return Some(at);
        }
        let found = free.iter().position(|&other| first[other] == own[at])?;
        Some(free.remove(found))
    };
    (0..own.len()).map(position).collect()
}

/// Windows whose sizes are in another order than on the first member get the names of that member's, so that `check`
/// finds a put to one. If only their allocations are in another order, the program may mean that, and it is a gap.
pub(super) fn pair(processes: &[Process], steps: &mut [Steps]) {
    // By communicator and rank: the process, and its windows.
    let mut all = IndexMap::<usize, IndexMap<usize, (usize, Vec<Registered>)>>::default();
    for (process, steps) in steps.iter().enumerate() {
        for window in &steps.registered {
            let (comm, rank) = window.seat;
            all.entry(comm).or_default().entry(rank).or_insert((process, Vec::new())).1.push(window.clone());
        }
    }
    let mut notes = processes.iter().flat_map(|process| &process.calls).map(|call| &call.note.what);
    if !notes.any(|what| matches!(what, What::Transfer(transfer) if transfer.verb == "put")) {
        return;
    }
    let sizes = |windows: &[Registered]| Vec::from_iter(windows.iter().map(|window| window.size_bytes));
    let places = |process: usize, windows: &[Registered]| {
        let Process { stacks, objects, .. } = &processes[process];
        let frame =
            |(object, address): &(u32, u64)| (objects.get(object).map(|object| &object.path), *address);
        let place =
            |window: &Registered| Some(Vec::from_iter(stacks.get(&window.allocated_at?)?.iter().map(frame)));
        Vec::from_iter(windows.iter().map(place))
    };
    for members in all.values() {
        let (first_process, first) = &members[0];
        for (&rank, (process, own)) in members {
            if let Some(positions) = positions(&sizes(first), &sizes(own)) {
                for (window, position) in own.iter().zip(positions) {
                    // A block that is a window twice has the name of the first time.
                    let (name, _) = &mut steps[*process].windows[&(rank, window.block)];
                    if *name == window.name {
                        name.clone_from(&first[position].name);
                    }
                }
            } else if positions(&places(*first_process, first), &places(*process, own)).is_some() {
                steps[*process].gaps.insert(format!(
                    "ranks {} and {rank} register the same allocations as windows in different orders. NCCL pairs \
                    windows by position, so a put lands in another buffer than its own rank's, which may not be meant",
                    first[0].seat.1
                ));
            }
        }
    }
}
