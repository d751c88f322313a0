//! From a syntax tree to each rank's calls.
//!
//! The tree is compiled once. A cheap walk then measures it against the limits, and a full walk
//! for each rank evaluates the calls, reusing a call's last value while its variables stand still.
//! Loop variables are not stored: [`Program::frames`] finds them again when a report needs them.

mod action;
mod buffers;
mod call_lists;
mod columns;
mod compile;
mod compile_expr;
mod declare;
mod emit;
mod eval;
mod exchanges;
mod flat;
mod formula;
mod graphs;
mod intervals;
mod measure;
mod overrides;
mod scope;
mod shared_threads;
mod trace;
mod walk;
mod warnings;

pub use buffers::RankBuffers;
pub use exchanges::Outline;
pub use flat::expand_flat;
pub use formula::Formula;
pub use overrides::{check_ranks, set_ranks, set_variable};
pub use walk::Frame;

use crate::program::{Action, Exchanges, Program, SharedThreads, Threads};
use crate::syntax::Ast;
use crate::{CommOp, Result};
use call_lists::CallLists;
use compile::Compiler;

/// `ast` must come from the parser, which checks that each call has the attributes it needs.
pub fn expand(ast: &Ast) -> Result<Program> {
    expand_within(ast, |_| Ok(()))
}

/// Says whether so many more bytes may be taken.
pub type Afford = fn(u64) -> Result<()>;

/// [`expand`], which asks `afford` before each stretch of a large schedule.
pub fn expand_within(ast: &Ast, afford: Afford) -> Result<Program> {
    build(ast, afford, None)
}

fn build(ast: &Ast, afford: Afford, outline: Option<&Outline>) -> Result<Program> {
    let world_size = declare::world_size(ast)?;
    let mut compiler = Compiler::new();
    compiler.file(ast, world_size)?;
    let Compiler { code, env, comms, buffers, .. } = &compiler;
    let size = |are_whole| measure::check_size(code, comms, &env.names, world_size as u32, are_whole);
    let outline = outline.filter(|_| code.has_exchanges && !code.has_graphs);
    let apart = match (size(false), outline) {
        (in_full, Some(outline)) => {
            let parts = in_full.unwrap_or(u64::MAX).saturating_sub(size(true)?);
            (parts >= outline.least_parts).then_some(&outline.apart)
        }
        (in_full, None) => in_full.map(|_| None)?,
    };
    buffers::check(code, comms, world_size as u32)?;
    let lists = call_lists::walk(code, comms, buffers, &env.names, world_size as usize, afford, apart)?;
    finish(compiler, lists)
}

/// Checks each rank's calls as a whole, and works out what follows from those of all ranks.
fn finish(compiler: Compiler<'_>, lists: CallLists) -> Result<Program> {
    let Compiler { code, comms, buffers, warnings, shared_threads, origins, assumed, buffer_limit, .. } =
        compiler;
    let CallLists { names, calls, call_lists, call_list_of } = lists;
    let mut program = Program {
        comms,
        buffers,
        names,
        call_lists,
        assumed,
        buffer_limit,
        warnings,
        shared_threads: SharedThreads::default(),
        exchanges: Exchanges::default(),
        has_threads: calls.iter().any(|call| matches!(call.action, Action::SpawnStart(_) | Action::Join(_))),
        calls,
        call_list_of,
        code,
        origins,
    };
    let checked = program.each_call_list(|call_list| {
        let rank = call_list.ranks[0];
        emit::check_sequence(&program, rank, shared_threads.is_some())
            .and_then(|()| Threads::read(&program, rank))
            .err()
            .map(|fault| (rank, fault))
    });
    if let Some((rank, (at, mut problem))) = checked.into_iter().flatten().next() {
        problem.context = Some(walk::context(rank, &program.frames(rank, at)));
        return Err(problem);
    }
    for call in &program.calls {
        if let Action::Manage { op, comm, .. } = call.action {
            let decl = &mut program.comms.decls[comm.index()];
            decl.needs_init |= op == CommOp::Init;
            decl.is_aborted |= matches!(op, CommOp::Abort | CommOp::Revoke);
        }
    }
    program.shared_threads = shared_threads::lay_out(&program, shared_threads.unwrap_or_default());
    program.warnings.extend(warnings::unrecorded_events(&program));
    program.warnings.extend(warnings::unended_captures(&program));
    program.warnings.sort_by_key(|warning| warning.span);
    Ok(program)
}
