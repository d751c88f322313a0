//! Whether the buffers that are compared hold what the schedules make. A proof about other buffers
//! would say nothing of their calls.

use collcheck_sim::program::{Action, Program};
use collcheck_sim::{BufferId, IndexSet};

#[derive(Clone, Debug, Default)]
pub struct Coverage {
    /// Neither schedule writes any buffer that is compared.
    pub is_idle: bool,
    /// Buffers that the first schedule writes, reads again, and the second does not declare.
    pub scratch: Vec<String>,
    /// The same, but nothing reads what is last written there. One may be a result that was renamed.
    pub lost_results: Vec<String>,
}

/// How a schedule's ranks leave one buffer. A later variant wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Use {
    Unwritten,
    LastWritten,
    ReadAfterwards,
}

impl Coverage {
    pub fn new(programs: &[Program; 2], compared: &[String]) -> Self {
        let uses = programs.each_ref().map(uses);
        let compared: IndexSet<_> = compared.iter().collect();
        let any_compared = |test: &dyn Fn(usize, usize) -> bool| {
            let names = |side: usize| programs[side].buffers.iter().map(|decl| &decl.name).enumerate();
            (0..2).any(|side| names(side).any(|(id, name)| compared.contains(name) && test(side, id)))
        };
        let given = programs.each_ref().map(Program::rank_buffers);
        // Without any call, given contents are all that a schedule makes.
        let is_idle = match programs.iter().all(|program| program.call_count() == 0) {
            true => !any_compared(&|side, id| given[side].is_given(BufferId::new(id))),
            false => !any_compared(&|side, id| uses[side][id] != Use::Unwritten),
        };
        let is_idle = is_idle && !is_empty(&programs[0]);
        let theirs: IndexSet<_> = programs[1].buffers.iter().map(|decl| &decl.name).collect();
        let ours_alone = |wanted| {
            let ours = programs[0].buffers.iter().zip(&uses[0]);
            let found = ours.filter(|&(decl, &used)| used == wanted && !theirs.contains(&decl.name));
            found.map(|(decl, _)| decl.name.clone()).collect()
        };
        Self { is_idle, scratch: ours_alone(Use::ReadAfterwards), lost_results: ours_alone(Use::LastWritten) }
    }
}

/// Whether it has no element to work on, as a property test's smallest case has none.
fn is_empty(program: &Program) -> bool {
    let mut calls = program.call_lists.iter().flat_map(|call_list| program.calls(call_list.ranks[0]));
    calls.all(|(_, call)| call.action.parts().all(|part| part.count == 0))
        && program.buffer_lengths().is_ok_and(|lengths| lengths.iter().flatten().all(|&len| len == 0))
}

fn uses(program: &Program) -> Vec<Use> {
    let mut all = vec![Use::Unwritten; program.buffers.len()];
    for call_list in &program.call_lists {
        let mut own = vec![Use::Unwritten; all.len()];
        for (_, call) in program.calls(call_list.ranks[0]) {
            let (reads, writes) = call.action.regions();
            for region in reads.iter().filter(|region| region.len > 0) {
                if own[region.buffer.index()] == Use::LastWritten {
                    own[region.buffer.index()] = Use::ReadAfterwards;
                }
            }
            let into = if let Action::Put(put) = &call.action { put.into } else { None };
            for region in writes.iter().chain(&into).filter(|region| region.len > 0) {
                own[region.buffer.index()] = Use::LastWritten;
            }
        }
        all.iter_mut().zip(own).for_each(|(all, own)| *all = own.max(*all));
    }
    all
}
