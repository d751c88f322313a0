//! Numbers that are easy to confuse, as types of their own.

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident),+ $(,)?) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u32);

        impl $name {
            pub fn new(index: usize) -> Self {
                Self(index as u32)
            }

            pub fn index(self) -> usize {
                self.0 as usize
            }
        }
    )+};
}

ids! {
    WorldRank,
    /// A position within one communicator.
    CommRank,
    /// A `comm` statement. On each rank it stands for one communicator at most.
    CommName,
    /// One communicator: a colour of a split, or one value of a list.
    CommId,
    BufferId,
    /// The name of a stream, event, tag or thread, with its indices.
    NameId,
    /// A position in a rank's list of calls.
    CallPos,
    /// One of a plan's sequences of steps.
    LaneId,
    /// A step of a plan. Steps are numbered in the order of the text.
    StepId,
    /// A single collective, send or recv of a plan.
    OpId,
    /// One of a plan's ports.
    PortId,
}

impl std::fmt::Display for WorldRank {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}
