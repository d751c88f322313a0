//! Five rewrites from real projects, each with its plain form and the faults that it invites.
//!
//! A [`Pattern`] is the file of its name in `examples/patterns/`, with your parameters in it.
//!
//! ```
//! use collcheck::patterns::{Fault, Pattern};
//!
//! let buckets = Pattern::bucketed_all_reduce(4, &[3, 3, 3], 5);
//! buckets.plain()?.equiv(&buckets.build()?)?.assert_equivalent();
//!
//! let broken = buckets.fault(Fault::OffsetByCap);
//! assert_eq!(
//!     broken.plain()?.equiv(&broken.build()?)?.differences()[0].message,
//!     "ranks 0-3, grads[6..9]: is never written, and so lacks 3 other ranks' shares"
//! );
//! # Ok::<(), collcheck::Error>(())
//! ```

mod catalogue;
pub(crate) mod random;

use collcheck_sim::Problem;

pub use catalogue::Fault;
pub(crate) use catalogue::Kind;

use crate::error::plain;
use crate::{DType, Error, Schedule};

/// A communication pattern with its parameters. Parameters that make no sense are reported by
/// [`build`](Self::build) and [`plain`](Self::plain), or by checking what they return.
#[derive(Clone, Debug)]
#[must_use]
pub struct Pattern {
    kind: Kind,
    ranks: u64,
    /// Each replaces the value of the top-level `let` of its name.
    values: Vec<(&'static str, String)>,
    dtype: DType,
    fault: Option<Fault>,
    culprit: Option<u32>,
    mistake: Option<String>,
}

impl Pattern {
    /// An uneven all-to-all, replaced by one that pads each part to `capacity` elements. Rank `s`
    /// sends `counts[s][r]` elements to rank `r`, and what is past the capacity is lost.
    pub fn padded_all_to_all(counts: &[impl AsRef<[u64]>], capacity: u64) -> Self {
        Self::new(Kind::PaddedAllToAll, counts.len() as u64).with_counts(counts).with("capacity", capacity)
    }

    /// An all-gather in which rank `r` has `sizes[r]` elements, from even calls without a group.
    pub fn uneven_all_gather(sizes: &[u64]) -> Self {
        Self::new(Kind::UnevenAllGather, sizes.len() as u64).with("sizes", sizes)
    }

    /// An average of tensors with these numbers of elements, in buckets of up to `cap` elements.
    pub fn bucketed_all_reduce(ranks: u32, sizes: &[u64], cap: u64) -> Self {
        let (mut first, mut used) = (Vec::new(), 0u64);
        for (tensor, &size) in sizes.iter().enumerate() {
            used = used.saturating_add(size);
            if tensor == 0 || used > cap {
                first.push(tensor);
                used = size;
            }
        }
        first.push(sizes.len());
        let pattern = Self::new(Kind::BucketedAllReduce, ranks.into()).with("sizes", sizes).with("cap", cap);
        pattern.with("first", first).require(cap > 0, || "the cap must be at least 1".to_owned())
    }

    /// A reduce-scatter within each node and an all-to-all across the nodes, for `replicas` groups of
    /// `nodes` nodes with `per_node` ranks. Each rank gets `count` elements from each node.
    pub fn grid_groups(replicas: u32, nodes: u32, per_node: u32, count: u64) -> Self {
        let ranks = (u64::from(replicas) * u64::from(nodes)).saturating_mul(per_node.into());
        let pattern = Self::new(Kind::GridGroups, ranks).with("replicas", replicas).with("nodes", nodes);
        pattern.with("per_node", per_node).with("n", count)
    }

    /// An all-gather of `sizes`, an all-to-all of `counts` and a gather, as sends and recvs on a
    /// non-blocking communicator. The parameters mean what they do in the patterns above.
    pub fn nonblocking_group_end(sizes: &[u64], counts: &[impl AsRef<[u64]>]) -> Self {
        let pattern = Self::new(Kind::NonblockingGroupEnd, counts.len() as u64)
            .with_counts(counts)
            .with("sizes", sizes);
        pattern.require(sizes.len() == counts.len(), || {
            format!("there are sizes for {} ranks, and counts for {}", sizes.len(), counts.len())
        })
    }

    /// The dtype of the data, in place of `f32`.
    pub fn dtype(self, dtype: DType) -> Self {
        Self { dtype, ..self }
    }

    /// The faults that this pattern can have.
    pub fn faults(&self) -> &'static [Fault] {
        self.kind.faults()
    }

    /// Plants one of its [`faults`](Self::faults). Some parameters make a fault harmless.
    pub fn fault(self, fault: Fault) -> Self {
        Self { fault: Some(fault), ..self }
    }

    /// The rank that makes a mistake of one rank, in place of the last.
    pub fn culprit(self, rank: u32) -> Self {
        Self { culprit: Some(rank), ..self }
    }

    /// The pattern, with its fault if it has one.
    pub fn build(&self) -> Result<Schedule, Error> {
        Schedule::read(self.kind.name(), &self.text()?)
    }

    /// The simple schedule that it must be equivalent to. This never has a fault.
    pub fn plain(&self) -> Result<Schedule, Error> {
        Schedule::read(&format!("{}-plain", self.kind.name()), &self.plain_text()?)
    }

    fn new(kind: Kind, ranks: u64) -> Self {
        let pattern = Self {
            kind,
            ranks,
            values: Vec::new(),
            dtype: DType::F32,
            fault: None,
            culprit: None,
            mistake: None,
        };
        pattern.require(ranks > 0, || "there must be at least one rank".to_owned())
    }

    fn require(mut self, holds: bool, mistake: impl FnOnce() -> String) -> Self {
        self.mistake = self.mistake.or_else(|| (!holds).then(mistake));
        self
    }

    /// Numbers and lists of them are written as Rust shows them.
    fn with(mut self, name: &'static str, value: impl std::fmt::Debug) -> Self {
        self.values.push((name, format!("{value:?}")));
        self
    }

    fn with_counts(self, counts: &[impl AsRef<[u64]>]) -> Self {
        let is_square = counts.iter().all(|row| row.as_ref().len() == counts.len());
        self.with("counts", Vec::from_iter(counts.iter().flat_map(AsRef::as_ref)))
            .require(is_square, || format!("each of the {} ranks needs a count for each rank", counts.len()))
    }

    pub(crate) fn text(&self) -> Result<String, Error> {
        let mut pattern = self.clone();
        if let Some(rank) = self.culprit {
            pattern = (pattern.with("culprit", rank)).require(u64::from(rank) < self.ranks, || {
                format!("there is no rank {rank} to be the culprit")
            });
        }
        if let Some(fault) = self.fault {
            pattern = (pattern.with(fault.variable(), 1))
                .require(self.faults().contains(&fault), || format!("it has no fault `{fault}`"));
        }
        // A padded exchange has no splits to get wrong, so that fault is the uneven one's.
        let [plain, rewrite] = self.kind.texts();
        pattern.fill(if self.fault == Some(Fault::UntransposedSplits) { plain } else { rewrite })
    }

    pub(crate) fn plain_text(&self) -> Result<String, Error> {
        self.fill(self.kind.texts()[0])
    }

    /// Puts the parameters into a file's text, so that reports show them and keep its comments.
    fn fill(&self, text: &str) -> Result<String, Error> {
        if let Some(mistake) = &self.mistake {
            return Err(plain(Problem::new(format!("the pattern `{}`: {mistake}", self.kind))));
        }
        let fill_line = |line: &str| {
            let (code, comment) = line.split_at(line.find('#').unwrap_or(line.len()));
            let filled = match code.split_whitespace().collect::<Vec<_>>()[..] {
                ["ranks", _] => format!("ranks {}", self.ranks),
                ["buffer", ..] => code.replacen(" f32 ", &format!(" {} ", self.dtype), 1),
                ["let", name, ..] if !code.starts_with(' ') => {
                    let value = self.values.iter().find(|(variable, _)| *variable == name);
                    value.map_or(code.to_owned(), |(_, value)| format!("let {name} = {value} "))
                }
                _ => code.to_owned(),
            };
            format!("{}\n", format!("{filled:0$}{comment}", code.len()).trim_end())
        };
        Ok(text.lines().filter(|line| !line.starts_with("# expect:")).map(fill_line).collect())
    }
}
