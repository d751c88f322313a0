//! The patterns' names, files and faults.

macro_rules! catalogue {
    ($($kind:ident = $name:literal { $($(#[doc = $doc:literal])+ $fault:ident = $variable:literal,)+ })+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub(crate) enum Kind {
            $($kind),+
        }

        /// A mistake in a [`Pattern`](super::Pattern). It displays as the variable that switches it
        /// on in the pattern's file.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Fault {
            $($($(#[doc = $doc])+ $fault,)+)+
        }

        impl Kind {
            pub const ALL: &'static [Self] = &[$(Self::$kind),+];

            pub fn name(self) -> &'static str {
                match self { $(Self::$kind => $name),+ }
            }

            pub fn faults(self) -> &'static [Fault] {
                match self { $(Self::$kind => &[$(Fault::$fault),+]),+ }
            }

            /// The plain form, and the rewrite.
            pub fn texts(self) -> [&'static str; 2] {
                match self {
                    $(Self::$kind => [
                        include_str!(concat!("../../examples/patterns/", $name, "-plain.sched")),
                        include_str!(concat!("../../examples/patterns/", $name, ".sched")),
                    ]),+
                }
            }
        }

        impl Fault {
            pub(crate) fn variable(self) -> &'static str {
                match self { $($(Self::$fault => $variable,)+)+ }
            }
        }
    };
}

catalogue! {
    PaddedAllToAll = "padded-all-to-all" {
        /// Padded all-to-all: nothing waits for the exchange.
        MissingWait = "missing_wait",
        /// Padded all-to-all: the wait comes after the unpadding.
        LateWait = "late_wait",
        /// Padded all-to-all: each rank pads to the most that it sends itself.
        OwnCapacity = "own_capacity",
        /// Padded all-to-all, in its uneven form: each rank expects to get what it sends.
        UntransposedSplits = "untransposed_splits",
        /// Padded all-to-all: the capacity is one below the largest count.
        Overflow = "overflow",
        /// Padded all-to-all: the unpadding takes the parts to lie end to end.
        PaddingAsData = "padding_as_data",
    }
    UnevenAllGather = "uneven-all-gather" {
        /// Uneven all-gather: the culprit takes the branch that the others do not.
        DifferentBranch = "different_branch",
        /// Uneven all-gather: the culprit has the sizes from before the other shards doubled.
        StaleSizes = "stale_sizes",
        /// Uneven all-gather: each broadcast takes the next rank for its root.
        WrongRoot = "wrong_root",
    }
    BucketedAllReduce = "bucketed-all-reduce" {
        /// Bucketed all-reduce: a bucket is unpacked while its all-reduce runs.
        UnpackBeforeWait = "unpack_before_wait",
        /// Bucketed all-reduce: the averages stay in the buckets.
        NeverUnpacked = "never_unpacked",
        /// Bucketed all-reduce: every unpacking reads the last bucket.
        LastBucket = "last_bucket",
        /// Bucketed all-reduce: the loop counts a full cap for each bucket, and so stops early.
        OffsetByCap = "offset_by_cap",
        /// Bucketed all-reduce: bucketing is switched off on the culprit.
        PartlyBucketed = "partly_bucketed",
    }
    GridGroups = "grid-groups" {
        /// Grid groups: the culprit does not create the groups across nodes.
        SkippedCreation = "skipped_creation",
        /// Grid groups: the culprit creates the groups across nodes first.
        ReorderedCreation = "reordered_creation",
        /// Grid groups: the culprit makes the all-to-all before the reduce-scatter.
        SwappedPhases = "swapped_phases",
    }
    NonblockingGroupEnd = "nonblocking-group-end" {
        /// Non-blocking group end: the all-to-all's group is not polled.
        NoPollAfterGroup = "no_poll_after_group",
        /// Non-blocking group end: the gather's lone send is not polled.
        NoPollAfterSend = "no_poll_after_send",
        /// Non-blocking group end: the all-gather's event is recorded before its poll.
        EventBeforePoll = "event_before_poll",
        /// Non-blocking group end: the all-to-all starts before the all-gather is polled.
        CallInProgress = "call_in_progress",
        /// Non-blocking group end: the communicator is destroyed before the gather is polled.
        TeardownInProgress = "teardown_in_progress",
    }
}

impl std::fmt::Display for Kind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(self.name())
    }
}

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(self.variable())
    }
}
