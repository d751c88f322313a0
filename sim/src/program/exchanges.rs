//! What is known of the `all_to_all_v` calls that are taken whole.

use crate::{CallPos, CommId, IndexSet, WorldRank};

/// An `all_to_all_v` stands for a send and a recv for each pair of members. Where all members make it at the same
/// position among their collectives, on its own, and on a communicator without other messages, it waits for every
/// member as one operation would. So it can be taken whole, without its counts, which are compared apart.
#[derive(Debug, Default)]
pub struct Exchanges {
    /// The communicators on which some part is empty. With `buffering`, such a part need not wait.
    pub with_empty_parts: IndexSet<CommId>,
    /// On each communicator the first that were found, by position.
    pub unequal_parts: Vec<UnequalPart>,
}

/// A part whose sender and receiver give it different counts.
#[derive(Clone, Copy, Debug)]
pub struct UnequalPart {
    pub comm: CommId,
    /// How many `all_to_all_v` calls on the communicator come before it.
    pub index: usize,
    /// The sender, then the receiver.
    pub ends: [WorldRank; 2],
    pub counts: [u64; 2],
}

impl UnequalPart {
    /// The call of each end.
    pub fn calls(&self, program: &super::Program) -> [CallPos; 2] {
        let name = program.comms.name_of(self.comm);
        self.ends.map(|rank| {
            let exchanges =
                program.calls(rank).filter(|(_, call)| call.action.whole_exchange() == Some(name));
            exchanges.map(|(at, _)| at).nth(self.index).expect("all members make it")
        })
    }
}
