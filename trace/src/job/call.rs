//! The arguments of a call, as far as they were recorded.

use collcheck_sim::{DType, ReduceOp};

use crate::words::some_of;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Op {
    AllReduce,
    Barrier,
    Broadcast,
    Reduce,
    AllGather,
    ReduceScatter,
    AllToAll,
    Gather,
    Scatter,
    Send,
    Recv,
    /// The creation of a communicator.
    Init,
    /// Collectives of any kinds under one number.
    Coalesced,
    /// A collective that is known by its name alone.
    Other,
    /// A collective of which only the number is left. It agrees with any other.
    #[default]
    Lost,
}

/// One tensor of a call.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Part {
    pub op: Op,
    /// NCCL's count, where all members must give the same.
    pub count: Option<u64>,
    /// collcheck's name for it if there is one, and else PyTorch's.
    pub dtype: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Call {
    pub op: Op,
    pub name: String,
    pub parts: Vec<Part>,
    /// The elements that an `all_to_all` with unrecorded splits sends and receives.
    pub totals: Option<(u64, u64)>,
    pub root: Option<u32>,
    /// The shapes of a `gather` or `scatter` show whether its caller is the root.
    pub is_root: Option<bool>,
    pub reduction: Option<ReduceOp>,
    /// The size of the group, as the shapes of an `all_gather` show it.
    pub group_size: Option<u64>,
}

impl Op {
    pub fn name(self) -> &'static str {
        match self {
            Self::AllReduce => "all_reduce",
            Self::Barrier => "barrier",
            Self::Broadcast => "broadcast",
            Self::Reduce => "reduce",
            Self::AllGather => "all_gather",
            Self::ReduceScatter => "reduce_scatter",
            Self::AllToAll => "all_to_all",
            Self::Gather => "gather",
            Self::Scatter => "scatter",
            Self::Send => "send",
            Self::Recv => "recv",
            Self::Init => "init",
            Self::Coalesced | Self::Other | Self::Lost => "coalesced",
        }
    }

    pub fn is_message(self) -> bool {
        matches!(self, Self::Send | Self::Recv)
    }

    pub fn has_root(self) -> bool {
        matches!(self, Self::Broadcast | Self::Reduce | Self::Gather | Self::Scatter)
    }
}

impl Call {
    pub fn new(op: Op, parts: Vec<Part>) -> Self {
        Self { op, name: op.name().to_owned(), parts, ..Self::default() }
    }

    /// No member can finish it before every member has started it. An `all_to_all` may have empty
    /// splits, which PyTorch need not send, but one that has data in both directions is taken to.
    pub fn needs_all(&self) -> bool {
        match self.op {
            Op::Barrier | Op::Init => true,
            Op::AllToAll => self.totals.is_none_or(|(sent, received)| sent > 0 && received > 0),
            Op::AllReduce | Op::AllGather | Op::ReduceScatter => {
                self.parts.iter().any(|part| part.count != Some(0))
            }
            _ => false,
        }
    }

    /// Whether two members may make these as one collective.
    pub fn agrees(&self, other: &Self) -> bool {
        self.op == Op::Lost
            || other.op == Op::Lost
            || (self.name == other.name
                && (self.parts == other.parts || self.parts.is_empty() || other.parts.is_empty())
                && (self.root, self.reduction) == (other.root, other.reduction))
    }

    /// Whether two messages are of one length and type.
    pub fn carries_the_same(&self, other: &Self) -> bool {
        self.parts.iter().zip(&other.parts).all(|(a, b)| (a.count, &a.dtype) == (b.count, &b.dtype))
    }

    pub fn size_bytes(&self) -> u64 {
        let size = |part: &Part| DType::from_name(&part.dtype).map_or(1, |dtype| dtype.size_bytes() as u64);
        self.parts
            .iter()
            .fold(0, |sum, part| sum.saturating_add(part.count.unwrap_or(0).saturating_mul(size(part))))
    }

    /// Such as "128 f32, op max". Empty if nothing is known.
    pub fn arguments(&self) -> String {
        let part = |part: &Part| match (part.count, self.totals) {
            (Some(count), _) => format!("{count} {}", part.dtype),
            (None, Some((sent, received))) => format!("{sent} {} out and {received} in", part.dtype),
            (None, None) => part.dtype.clone(),
        };
        let mut text = some_of(&self.parts.iter().map(part).collect::<Vec<_>>(), 4);
        text.extend(self.root.map(|root| format!(", root {root}")));
        text.extend(self.reduction.map(|op| format!(", op {op}")));
        text
    }

    /// Such as "all_reduce of 128 f32".
    pub fn in_full(&self) -> String {
        match self.arguments() {
            arguments if arguments.is_empty() => self.name.clone(),
            arguments => format!("{} of {arguments}", self.name),
        }
    }
}
