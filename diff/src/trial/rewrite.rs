//! Changed copies of a schedule: the same declarations, then each rank's calls written out. Calls
//! keep their positions, so a report can still point at the original's lines.

use std::collections::BTreeMap;
use std::fmt::Write;

use collcheck_sim::program::Action;
use collcheck_sim::syntax::{Ast, Stmt};
use collcheck_sim::{DType, Result, WorldRank};

use super::Subject;

/// With each call as `change` leaves it.
pub fn rewrite(subject: &Subject, change: impl Fn(WorldRank, &mut Action)) -> Result<Subject> {
    let calls = write_calls(subject, |rank, action| {
        let mut action = action.clone();
        change(rank, &mut action);
        subject.program.show_action(rank, &action)
    });
    Subject::parse(&(declarations(subject) + &calls))
}

/// With a seeded buffer of its own for each private input and output, so that the simulator says
/// what those must hold too. `None` if there is no private memory.
pub(super) fn declare_private_memory(subject: &Subject) -> Result<Option<Subject>> {
    let program = &subject.program;
    let mut prefix = "private_".to_owned();
    while program.buffers.iter().any(|decl| decl.name.starts_with(&prefix)) {
        prefix.push('_');
    }
    // A rank's k-th private range of a dtype is its share of one buffer.
    let mut lengths: BTreeMap<(DType, usize), Vec<u64>> = BTreeMap::new();
    let mut taken: BTreeMap<(WorldRank, DType), usize> = BTreeMap::new();
    let calls = write_calls(subject, |rank, action| {
        let mut line = program.show_action(rank, action);
        let Some(whole) = action.whole() else { return line };
        let (reads, writes) = action.touched_elements();
        for (attr, region, len) in [("in", whole.input, reads), ("out", whole.output, writes)] {
            if region.is_none() && len > 0 {
                let k = taken.entry((rank, whole.dtype)).or_default();
                lengths.entry((whole.dtype, *k)).or_insert_with(|| vec![0; program.world_size()])
                    [rank.index()] = len;
                _ = write!(line, " {attr}={prefix}{}_{k}", whole.dtype);
                *k += 1;
            }
        }
        line
    });
    let mut text = declarations(subject);
    for ((dtype, k), by_rank) in &lengths {
        _ = writeln!(text, "buffer {prefix}{dtype}_{k} {dtype} {by_rank:?}[rank]");
    }
    (!lengths.is_empty()).then(|| Subject::parse(&(text + &calls))).transpose()
}

fn declarations(subject: &Subject) -> String {
    use Stmt::{Assume, Buffer, BufferLimit, Comm, Let, Ranks};
    let kept = subject.ast.body.iter().filter(|stmt| {
        matches!(stmt.node, Ranks(_) | Assume(_) | BufferLimit(_) | Let { .. } | Comm { .. } | Buffer { .. })
    });
    Ast { body: kept.cloned().collect() }.to_string()
}

fn write_calls(subject: &Subject, mut line: impl FnMut(WorldRank, &Action) -> String) -> String {
    let mut text = String::new();
    for rank in subject.program.ranks() {
        _ = writeln!(text, "on {rank} {{");
        for (_, call) in subject.program.calls(rank) {
            _ = writeln!(text, "{}", line(rank, &call.action));
        }
        text += "}\n";
    }
    text
}
