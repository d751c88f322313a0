//! One schedule's buffers on all ranks, as terms.

use std::ops::Range;

use collcheck_sim::expand::Formula;
use collcheck_sim::program::{Program, Region};
use collcheck_sim::{BufferId, CallPos, DType, WorldRank};
use rangemap::RangeMap;
use rustc_hash::FxHashMap;

use super::number::whole;
use super::prove::Prover;
use super::slices::Slice;
use super::terms::{At, Node, Terms};
use super::trend::Trend;
use super::{Stop, budget};

/// Given contents that have no formula are written out, up to this many elements.
const MOST_LISTED: u64 = 1 << 20;
/// What a written range takes in a tree whose nodes are half full.
const RANGE_BYTES: u64 = 96;

pub(super) struct Memory<'p> {
    pub program: &'p Program,
    /// Rank by rank and buffer by buffer.
    initial: Vec<Slice>,
    /// Each term is shifted to where its buffer starts, so that cutting a range changes nothing.
    written: FxHashMap<(WorldRank, BufferId), RangeMap<u64, (At, CallPos)>>,
    /// How many ranges that has, and the most that it has had.
    ranges: usize,
    most_ranges: usize,
}

impl<'p> Memory<'p> {
    /// Contents that are proved the same as those in `other` get its term, however they are written.
    pub fn new(
        terms: &mut Terms,
        prover: &mut Prover,
        program: &'p Program,
        other: Option<&Self>,
    ) -> Result<Self, Stop> {
        let ids = other.map(Self::ids).unwrap_or_default();
        let (mut initial, mut buffers, mut proved) =
            (Vec::new(), program.rank_buffers(), FxHashMap::default());
        for rank in program.ranks() {
            buffers.enter(rank)?;
            for (id, decl) in program.buffers.iter().enumerate() {
                let (id, dtype) = (BufferId::new(id), decl.dtype);
                let len = buffers.len(id)?;
                terms.budget.hold(1)?;
                if !buffers.is_given(id) || len == 0 {
                    let name = terms.name(&decl.name);
                    initial.push(Slice { at: terms.add(dtype, Node::Input { name, rank })?, len });
                    continue;
                }
                let formula = buffers.formula(id, MOST_LISTED)?.ok_or_else(|| Stop::Unknown(format!(
                    "`{}` has more than {MOST_LISTED} elements, and its contents build or slice a list for each",
                    decl.name
                )))?;
                let mut at = given(terms, dtype, formula, len)?;
                let twin = other.zip(ids.get(decl.name.as_str())).map(|(other, &id)| other.initial(rank, id));
                if let Some(twin) = twin.filter(|twin| twin.len >= len && terms.dtype(twin.at) == dtype)
                    && let (&Node::Given(a), &Node::Given(b)) = (terms.node(twin.at), terms.node(at))
                    && *proved.entry((a, b, len)).or_insert_with(|| prover.same_formulas(terms, a, b, len))
                {
                    at = twin.at;
                }
                initial.push(Slice { at, len });
            }
        }
        Ok(Self { program, initial, written: FxHashMap::default(), ranges: 0, most_ranges: 0 })
    }

    /// The buffers by name.
    pub fn ids(&self) -> FxHashMap<&'p str, BufferId> {
        self.program
            .buffers
            .iter()
            .enumerate()
            .map(|(id, decl)| (decl.name.as_str(), BufferId::new(id)))
            .collect()
    }

    pub fn initial(&self, rank: WorldRank, buffer: BufferId) -> Slice {
        self.initial[rank.index() * self.program.buffers.len() + buffer.index()]
    }

    /// What these elements hold, cut wherever another call wrote them.
    pub fn slices(&self, rank: WorldRank, buffer: BufferId, range: Range<u64>) -> Vec<Slice> {
        let (mut slices, mut position) = (Vec::new(), range.start);
        let mut push = |at: At, end: u64| {
            slices.extend(
                (end > position).then(|| Slice { at: at.plus(position as i64), len: end - position }),
            );
            position = position.max(end);
        };
        let initial = self.initial(rank, buffer).at;
        for (part, &(at, _)) in
            self.written.get(&(rank, buffer)).into_iter().flat_map(|map| map.overlapping(&range))
        {
            push(initial, part.start);
            push(at, part.end.min(range.end));
        }
        push(initial, range.end);
        slices
    }

    /// The call that last wrote this element.
    pub fn writer(&self, rank: WorldRank, buffer: BufferId, index: u64) -> Option<CallPos> {
        Some(self.written.get(&(rank, buffer))?.get(&index)?.1)
    }

    /// `None` if the region is empty.
    pub fn read(&self, terms: &mut Terms, rank: WorldRank, region: Region) -> budget::Result<Option<Slice>> {
        (region.len > 0).then(|| terms.join(&self.slices(rank, region.buffer, region.range()))).transpose()
    }

    pub fn write(
        &mut self,
        terms: &mut Terms,
        rank: WorldRank,
        region: Region,
        at: At,
        by: CallPos,
    ) -> budget::Result<()> {
        if region.len == 0 {
            return Ok(());
        }
        let map = self.written.entry((rank, region.buffer)).or_default();
        let before = map.len();
        map.insert(region.range(), (at.plus(-(region.start as i64)), by));
        self.ranges = self.ranges + map.len() - before;
        let more = self.ranges.saturating_sub(self.most_ranges);
        self.most_ranges += more;
        terms.budget.take(more as u64 * RANGE_BYTES)
    }
}

fn given(terms: &mut Terms, dtype: DType, formula: Formula, len: u64) -> budget::Result<At> {
    let node = match Trend::of(&formula, &(0..len as i64)).value().map(|value| whole(dtype, value as i64)) {
        Some(Ok(numerator)) => Node::Const { numerator, denominator: 1 },
        Some(Err(negative)) => Node::Infinite { negative },
        None => {
            let size = formula.size() + formula.listed() / 4;
            terms.budget.spend(size / 4)?;
            let (formula, is_new) = terms.formulas.insert_full(formula);
            terms.budget.hold(if is_new { size } else { 0 })?;
            Node::Given(formula)
        }
    };
    terms.add(dtype, node)
}
