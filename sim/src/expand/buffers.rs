//! The lengths and given contents of buffers, which are evaluated when they are needed.

use super::action::MOST_ELEMENTS;
use super::eval::Env;
use super::formula::{Formula, Specialiser};
use crate::code::{BufferCode, Code, Contents};
use crate::program::{Comms, Names, Program};
use crate::{BufferId, Problem, Result, WorldRank};

/// Up to this many given elements, `check` evaluates all of them, and past it the two ends of
/// each buffer. `run` evaluates all.
const CHECKED_ELEMENTS: u64 = 1 << crate::limits::bits(24, 10);

/// One rank's buffers.
pub struct RankBuffers<'a> {
    code: &'a Code,
    comms: &'a Comms,
    env: Env,
}

pub(super) fn check(code: &Code, comms: &Comms, world_size: u32) -> Result<()> {
    let mut buffers = RankBuffers::new(code, comms);
    let mut allowance = CHECKED_ELEMENTS;
    // By buffer, the length up to which its contents are sound on every rank.
    let mut sound_len = vec![0; code.buffers.len()];
    for rank in (0..world_size).map(WorldRank) {
        buffers.enter(rank)?;
        for buffer in (0..code.buffers.len()).map(BufferId::new) {
            let len = buffers.len(buffer)?;
            if rank.0 == 0 && buffers.is_surely_sound(buffer, len, Some(i64::from(world_size) - 1)) {
                sound_len[buffer.index()] = len;
            }
            if (1..=sound_len[buffer.index()]).contains(&len) {
                continue;
            }
            if code.buffers[buffer.index()].contents.is_some() && len <= allowance {
                allowance -= len;
                if !buffers.is_surely_sound(buffer, len, None) {
                    buffers.given(buffer, 0..len, drop)?;
                }
            } else {
                buffers.given(buffer, [0, len.saturating_sub(1)].into_iter().take(len as usize), drop)?;
            }
        }
    }
    Ok(())
}

impl Program {
    /// For each buffer, its number of elements on each rank.
    pub fn buffer_lengths(&self) -> Result<Vec<Vec<u64>>> {
        let (mut buffers, mut lengths) = (self.rank_buffers(), vec![Vec::new(); self.buffers.len()]);
        for rank in self.ranks() {
            buffers.enter(rank)?;
            for (buffer, by_rank) in lengths.iter_mut().enumerate() {
                by_rank.push(buffers.len(BufferId::new(buffer))?);
            }
        }
        Ok(lengths)
    }

    pub fn rank_buffers(&self) -> RankBuffers<'_> {
        RankBuffers::new(&self.code, &self.comms)
    }
}

impl<'a> RankBuffers<'a> {
    fn new(code: &'a Code, comms: &'a Comms) -> Self {
        Self { code, comms, env: Env::with_slots(code.slots, Names::default()) }
    }

    pub fn enter(&mut self, rank: WorldRank) -> Result<()> {
        self.code.enter(&mut self.env, self.comms, rank).map_err(|problem| self.in_context(problem, None))
    }

    fn in_context(&self, mut problem: Box<Problem>, index: Option<u64>) -> Box<Problem> {
        let index = index.map_or(String::new(), |index| format!(", i = {index}"));
        problem.context = Some(format!("on rank {}{index}", self.env.rank()));
        problem
    }

    pub fn len(&self, buffer: BufferId) -> Result<u64> {
        let BufferCode { len, span, .. } = self.code.buffers[buffer.index()];
        let len = self.env.ints[len];
        u64::try_from(len).ok().filter(|&len| len < MOST_ELEMENTS).ok_or_else(|| {
            let fault = if len < 0 { "negative" } else { "past the limit of 2^59 elements" };
            self.in_context(Problem::at(span, format!("the buffer's length, {len}, is {fault}")), None)
        })
    }

    pub fn is_given(&self, buffer: BufferId) -> bool {
        self.code.buffers[buffer.index()].contents.is_some()
    }

    /// On this rank, or on all up to `last_rank`.
    fn is_surely_sound(&mut self, buffer: BufferId, len: u64, last_rank: Option<i64>) -> bool {
        let contents = self.code.buffers[buffer.index()].contents.as_ref().filter(|_| len > 0);
        let Some(Contents::Formula { index, value }) = contents else { return false };
        let mut bounds = Specialiser { env: &mut self.env, comms: self.comms, index: *index };
        bounds.interval(value, len as i64 - 1, last_rank).is_some()
    }

    /// Given contents as a formula. One that has no such form is written out as a list, if it has
    /// at most `most_listed` elements.
    pub fn formula(&mut self, buffer: BufferId, most_listed: u64) -> Result<Option<Formula>> {
        let (len, comms) = (self.len(buffer)?, self.comms);
        let listed = |list| Formula::Lookup(list, Box::new(Formula::Index));
        let formula = match &self.code.buffers[buffer.index()].contents {
            None => return Ok(None),
            Some(Contents::Listed(list)) => Some(listed(self.env.list(comms, list)?)),
            Some(Contents::Formula { index, value }) => {
                Specialiser { env: &mut self.env, comms, index: *index }.int(value)
            }
        };
        if formula.is_some() || len > most_listed {
            return Ok(formula);
        }
        let mut values = Vec::new();
        self.given(buffer, 0..len, |value| values.push(value))?;
        Ok(Some(listed(values.into())))
    }

    /// Passes on the given value of each of these elements. False if the contents are seeded.
    pub fn given(
        &mut self,
        buffer: BufferId,
        indices: impl Iterator<Item = u64>,
        mut put: impl FnMut(i64),
    ) -> Result<bool> {
        let code = &self.code.buffers[buffer.index()];
        match &code.contents {
            None => return Ok(false),
            Some(Contents::Formula { index: slot, value }) => {
                for index in indices {
                    self.env.ints[*slot] = index as i64;
                    put(self
                        .env
                        .int(self.comms, value)
                        .map_err(|problem| self.in_context(problem, Some(index)))?);
                }
            }
            Some(Contents::Listed(list)) => {
                let list =
                    self.env.list(self.comms, list).map_err(|problem| self.in_context(problem, None))?;
                let len = self.len(buffer)?;
                if list.len() as u64 != len {
                    let message = format!("the buffer has {len} elements, and is given {}", list.len());
                    return Err(self.in_context(Problem::at(code.span, message), None));
                }
                indices.for_each(|index| put(list[index as usize]));
            }
        }
        Ok(true)
    }
}
