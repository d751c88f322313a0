//! From a syntax tree to each rank's calls.
//!
//! The tree is compiled once. A cheap walk then measures it against the limits, and a full walk
//! for each rank evaluates the calls, reusing a call's last value while its variables stand still.
//! Loop variables are not stored: [`Program::frames`] finds them again when a report needs them.

mod action;
mod buffers;
mod code;
mod compile;
mod compile_expr;
mod declare;
mod emit;
mod eval;
mod formula;
mod intervals;
mod measure;
mod overrides;
mod scope;
mod scripts;
mod teams;
mod trace;
mod walk;
mod warnings;

pub use buffers::RankBuffers;
pub(crate) use code::Code;
pub use formula::Formula;
pub use overrides::{check_ranks, set_ranks, set_variable};
pub use teams::Teams;
pub(crate) use teams::Visit;
pub use walk::Frame;

use crate::program::{Action, Program, Threads};
use crate::syntax::Ast;
use crate::{Result, Verb};
use compile::Compiler;
use scripts::Scripts;

/// `ast` must come from the parser, which checks that each call has the attributes it needs.
pub fn expand(ast: &Ast) -> Result<Program> {
    expand_within(ast, |_| Ok(()))
}

/// Says whether so many more bytes may be taken.
pub type Afford = fn(u64) -> Result<()>;

/// [`expand`], which asks `afford` before each stretch of a large schedule.
pub fn expand_within(ast: &Ast, afford: Afford) -> Result<Program> {
    let world_size = declare::world_size(ast)?;
    let mut compiler = Compiler::new();
    let (assumed, buffer_limit_bytes) = compiler.file(ast, world_size)?;
    let Compiler { code, env, comms, buffers, warnings, teams, .. } = compiler;
    measure::check_size(&code, &comms, &env.names, world_size as u32)?;
    buffers::check(&code, &comms, world_size as u32)?;

    let Scripts { names, calls, scripts, script_of } =
        scripts::walk(&code, &comms, &buffers, &env.names, world_size as usize, afford)?;
    let mut program = Program {
        comms,
        buffers,
        names,
        scripts,
        assumed,
        buffer_limit_bytes,
        warnings,
        teams: Teams::default(),
        has_threads: calls.iter().any(|call| matches!(call.action, Action::SpawnStart(_) | Action::Join(_))),
        calls,
        script_of,
        code,
    };
    let checked = program.each_script(|script| {
        let rank = script.ranks[0];
        emit::check_sequence(program.calls(rank), teams.is_some())
            .and_then(|()| Threads::read(&program, rank))
            .err()
            .map(|fault| (rank, fault))
    });
    if let Some((rank, (at, mut problem))) = checked.into_iter().flatten().next() {
        problem.context = Some(walk::context(rank, &program.frames(rank, at)));
        return Err(problem);
    }
    for call in &program.calls {
        if let Action::Manage { verb: Verb::Init, comm, .. } = call.action {
            program.comms.decls[comm.index()].needs_init = true;
        }
    }
    program.teams = Teams::new(&program, teams.unwrap_or_default());
    program.warnings.extend(warnings::unrecorded_events(&program));
    program.warnings.extend(warnings::overlapped_splits(&program));
    program.warnings.sort_by_key(|warning| warning.span);
    Ok(program)
}
