//! What one simulated run did.

use std::fmt;
use std::sync::Arc;

use collcheck_sim::program::{BufferDecl, Program};
use collcheck_sim::run::Memory;
use collcheck_sim::{BufferId, Problem, WorldRank};
use collcheck_verify::{Ending, Simulation};

use crate::render::{self, Document, Style};
use crate::{Finding, Standing, Value};

/// The end of one run. It displays as `collcheck run` prints it.
#[derive(Clone)]
pub struct Run {
    pub(crate) document: Arc<Document>,
    pub(crate) simulation: Simulation,
    pub(crate) buffers: Vec<BufferDecl>,
    pub(crate) warnings: Vec<Problem>,
    pub(crate) ranks: usize,
    pub(crate) seed: u64,
}

impl Run {
    pub(crate) fn new(document: Arc<Document>, program: Program, seed: u64, simulation: Simulation) -> Self {
        Self {
            document,
            simulation,
            ranks: program.world_size(),
            buffers: program.buffers,
            warnings: program.warnings,
            seed,
        }
    }

    /// False if the run got stuck, or if the schedule could not be run at all.
    pub fn finished(&self) -> bool {
        self.simulation.ending == Ending::Finished
    }

    /// Why the run did not finish, and the mismatches and races that it ran in spite of.
    pub fn findings(&self) -> &[Finding] {
        &self.simulation.findings
    }

    /// Where every rank stands, if the run is stuck.
    pub fn standings(&self) -> &[Standing] {
        &self.simulation.standings
    }

    /// The last contents of a buffer on a world rank. `None` if there is no such buffer or rank,
    /// or the run had no values.
    pub fn values(&self, buffer: &str, rank: u32) -> Option<Vec<Value>> {
        self.locate(buffer, rank).map(|(memory, rank, buffer)| memory.values(rank, buffer).collect())
    }

    /// The same as little-endian bytes.
    pub fn bytes(&self, buffer: &str, rank: u32) -> Option<&[u8]> {
        self.locate(buffer, rank).map(|(memory, rank, buffer)| memory.bytes(rank, buffer))
    }

    fn locate(&self, buffer: &str, rank: u32) -> Option<(&Memory, WorldRank, BufferId)> {
        let rank = Some(WorldRank(rank)).filter(|rank| rank.index() < self.ranks)?;
        Some((self.simulation.memory.as_ref()?, rank, self.buffer_id(buffer)?))
    }

    pub(crate) fn buffer_id(&self, name: &str) -> Option<BufferId> {
        self.buffers.iter().position(|decl| decl.name == name).map(BufferId::new)
    }

    pub(crate) fn all_buffers(&self) -> Vec<BufferId> {
        (0..self.buffers.len()).map(BufferId::new).collect()
    }
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&render::run::text(self, &self.all_buffers(), Style::Plain))
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{self}")
    }
}
