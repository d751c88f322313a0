//! One call of NCCL's, and the groups of them that stand for the calls it lacks. This is written
//! apart from the simulator's expansion, so that the two do not share a mistake.

use collcheck_sim::{DType, ReduceOp, Verb};

use crate::Result;
use crate::cuda::Span;

#[derive(Clone, Copy)]
pub(crate) struct Operation {
    pub(crate) verb: Verb,
    pub(crate) dtype: DType,
    pub(crate) op: ReduceOp,
    pub(crate) count: u64,
    /// The root or the peer.
    pub(crate) target: i64,
    pub(crate) input: Span,
    pub(crate) output: Span,
    /// This rank's place in the communicator, and that one's size.
    pub(crate) rank: u32,
    pub(crate) size: usize,
}

impl Operation {
    fn bytes(&self, count: u64) -> u64 {
        count.saturating_mul(self.dtype.size_bytes() as u64)
    }

    fn is_root(&self) -> bool {
        self.target == i64::from(self.rank)
    }

    /// The input's and the output's, if they hold all that NCCL touches on this rank.
    pub(crate) fn addresses(&self) -> Result<(u64, u64)> {
        let (all, root) = (self.size as u64, u64::from(self.is_root()));
        let (read, written) = match self.verb {
            Verb::ReduceScatter => (all, 1),
            Verb::AllGather => (1, all),
            Verb::AllToAll => (all, all),
            Verb::Broadcast => (root, 1),
            Verb::Reduce => (1, root),
            Verb::Gather => (1, root * all),
            Verb::Scatter => (root * all, 1),
            Verb::Send => (1, 0),
            Verb::Recv => (0, 1),
            _ => (1, 1),
        };
        let bytes = |parts| self.bytes(self.count.saturating_mul(parts));
        Ok((self.input.holds(bytes(read))?, self.output.holds(bytes(written))?))
    }

    /// The group that an uneven form stands for. `None` for any other call.
    pub(crate) fn uneven(&self, send_counts: &[u64], recv_counts: &[u64]) -> Result<Option<Vec<Self>>> {
        let nowhere = Span::default();
        // Only the root has the side that is not laid out in parts.
        let at_root = |part: &Self, span| if part.is_root() { span } else { nowhere };
        Ok(Some(match self.verb {
            Verb::AllToAllV => {
                let sends = self.parts(Verb::Send, self.input, send_counts)?;
                let recvs = self.parts(Verb::Recv, self.output, recv_counts)?;
                sends.into_iter().zip(recvs).flat_map(<[Self; 2]>::from).collect()
            }
            Verb::AllGatherV => {
                let parts = self.parts(Verb::Broadcast, self.output, recv_counts)?;
                parts.iter().map(|part| Self { input: at_root(part, self.input), ..*part }).collect()
            }
            Verb::ReduceScatterV => {
                let parts = self.parts(Verb::Reduce, self.input, send_counts)?;
                parts.iter().map(|part| Self { output: at_root(part, self.output), ..*part }).collect()
            }
            _ => return Ok(None),
        }))
    }

    /// The group that `taskAppend` in NCCL 2.28's enqueue.cc makes of an `all_to_all`, `gather` or
    /// `scatter`, for a library that lacks them. `None` for any other call.
    pub(crate) fn as_messages(&self) -> Result<Option<Vec<Self>>> {
        let counts = vec![self.count; self.size];
        let from_root =
            |verb, span| if self.is_root() { self.parts(verb, span, &counts) } else { Ok(Vec::new()) };
        Ok(Some(match self.verb {
            Verb::AllToAll | Verb::Gather | Verb::Scatter if self.count == 0 => Vec::new(),
            Verb::AllToAll => return Self { verb: Verb::AllToAllV, ..*self }.uneven(&counts, &counts),
            Verb::Gather => {
                [vec![Self { verb: Verb::Send, ..*self }], from_root(Verb::Recv, self.output)?].concat()
            }
            Verb::Scatter => {
                [from_root(Verb::Send, self.input)?, vec![Self { verb: Verb::Recv, ..*self }]].concat()
            }
            _ => return Ok(None),
        }))
    }

    /// One call for each member, whose input and output are both that member's part of `span`.
    fn parts(&self, verb: Verb, mut span: Span, counts: &[u64]) -> Result<Vec<Self>> {
        if counts.len() != self.size {
            return Err(format!("`{}` has {} counts for {} members", self.verb, counts.len(), self.size));
        }
        let part = |(member, &count)| {
            let part = Self { verb, count, target: member, input: span, output: span, ..*self };
            span = span.skip(self.bytes(count))?;
            Ok(part)
        };
        (0..).zip(counts).map(part).collect()
    }
}
