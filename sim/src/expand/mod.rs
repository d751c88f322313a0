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
mod teams;
mod trace;
mod walk;
mod warnings;

pub use buffers::RankBuffers;
pub(crate) use code::Code;
pub use formula::Formula;
pub use overrides::{set_ranks, set_variable};
pub use teams::Teams;
pub(crate) use teams::Visit;
pub use walk::Frame;

use crate::program::{Action, Program, Script, Threads};
use crate::syntax::Ast;
use crate::{IndexMap, Result, Verb, WorldRank};
use compile::Compiler;
use emit::Emitter;
use walk::Walker;

/// `ast` must come from the parser, which checks that each call has the attributes it needs.
pub fn expand(ast: &Ast) -> Result<Program> {
    let world_size = declare::world_size(ast)?;
    let mut compiler = Compiler::new();
    let (assumed, buffer_limit_bytes) = compiler.file(ast, world_size)?;
    let Compiler { code, env, comms, buffers, warnings, teams, .. } = compiler;
    measure::check_size(&code, &comms, &env.names, world_size as u32)?;
    buffers::check(&code, &comms, world_size as u32)?;

    let mut walker = Walker::new(&code, &comms, env.names, Emitter::new(&buffers, code.sites));
    let mut scripts: IndexMap<Vec<u32>, Vec<WorldRank>> = IndexMap::default();
    let mut script_of = Vec::new();
    for rank in (0..world_size as u32).map(WorldRank) {
        walker.rank(rank)?;
        let calls = &mut walker.sink.script;
        if code.crashes {
            let is_crash = |&call: &u32| walker.sink.calls[call as usize].action == Action::Crash;
            calls.truncate(calls.iter().position(is_crash).map_or(calls.len(), |crash| crash + 1));
        }
        let script =
            scripts.get_index_of(calls).unwrap_or_else(|| scripts.insert_full(calls.clone(), Vec::new()).0);
        scripts[script].push(rank);
        script_of.push(script as u32);
        calls.clear();
    }

    let (names, calls) = (walker.at.env.names, walker.sink.calls);
    let scripts = scripts.into_iter().map(|(calls, ranks)| Script { calls, ranks }).collect();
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
    for rank in program.scripts.iter().map(|script| script.ranks[0]) {
        let checked = emit::check_sequence(program.calls(rank), teams.is_some());
        checked.and_then(|()| Threads::read(&program, rank)).map_err(|(at, mut problem)| {
            problem.context = Some(walk::context(rank, &program.frames(rank, at)));
            problem
        })?;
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
