//! Who waits for whom in a stuck run.

use collcheck_sim::Favour;

use super::State;

#[derive(Clone, Debug)]
pub struct Graph {
    pub without: Vec<Favour>,
    pub nodes: Vec<Node>,
    pub edges: Vec<Edge>,
}

/// One call, on one rank or on all that stand at it alike.
#[derive(Clone, Debug)]
pub struct Node {
    pub who: String,
    pub call: String,
    pub location: String,
    pub state: State,
}

#[derive(Clone, Debug)]
pub struct Edge {
    pub from: usize,
    pub to: usize,
    pub reason: String,
    pub in_cycle: bool,
}
