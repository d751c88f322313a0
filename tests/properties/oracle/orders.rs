//! The communicator orders of docs/reference/model.md, "Choices".

use std::collections::BTreeSet;

use super::matching::{Communicator, Matching};

/// For each launch, its kernels in the order in which it queues them.
pub type Order = Vec<Vec<usize>>;

const MAX_COMMUNICATORS: usize = 7;

/// The distinct effects of all shared orders.
/// `None` if there are too many to list.
pub fn all(matching: &Matching) -> Option<Vec<Order>> {
    let first_use: Order = matching.launches.iter().map(|launch| launch.kernels.clone()).collect();
    let mut comms: Vec<&Communicator> = Vec::new();
    for &kernel in first_use.iter().filter(|kernels| kernels.len() > 1).flatten() {
        let comm = &matching.kernels[kernel].comm;
        if !comms.contains(&comm) {
            comms.push(comm);
        }
    }
    if comms.is_empty() {
        return Some(vec![first_use]);
    }
    if comms.len() > MAX_COMMUNICATORS {
        return None;
    }
    let mut shared = BTreeSet::new();
    for ranking in permutations(&comms) {
        let mut order = first_use.clone();
        for kernels in &mut order {
            kernels.sort_by_key(|&kernel| {
                ranking.iter().position(|&comm| *comm == matching.kernels[kernel].comm)
            });
        }
        shared.insert(order);
    }
    Some(shared.into_iter().collect())
}

fn permutations<T: Copy>(items: &[T]) -> Vec<Vec<T>> {
    let Some((&last, rest)) = items.split_last() else {
        return vec![Vec::new()];
    };
    let mut all = Vec::new();
    for shorter in permutations(rest) {
        for at in 0..items.len() {
            let mut longer = shorter.clone();
            longer.insert(at, last);
            all.push(longer);
        }
    }
    all
}
