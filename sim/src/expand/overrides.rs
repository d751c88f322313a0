//! `--ranks` and `--set`, as edits of the syntax tree.

use super::compile::Compiler;
use crate::code::{Int, List, Value};
use crate::syntax::{Ast, Expr, Spanned, Stmt, Term, parse_expr, suggest};
use crate::text::printable;
use crate::{Problem, Result};

pub fn set_ranks(ast: &mut Ast, world_size: i64) {
    let stated = ast.body.iter_mut().find_map(|stmt| match &mut stmt.node {
        Stmt::Ranks(size) => Some(size),
        _ => None,
    });
    match stated {
        Some(size) => size.node = Term::Int(world_size),
        None => ast.body.insert(0, Stmt::Ranks(Term::Int(world_size).into()).into()),
    }
}

/// Refuses any number of ranks but that of the job that the calls were taken from.
pub fn check_ranks(ast: &Ast, world_size: i64) -> Result<()> {
    for stmt in &ast.body {
        if let Stmt::MadeFrom { source, ranks } = &stmt.node
            && i64::from(*ranks) != world_size
        {
            let source = printable(source);
            let message =
                format!("this schedule has the calls of {ranks} ranks, and says nothing of {world_size}");
            let help = format!(
                "it was made from {source}; record or import the job at the size that you want checked"
            );
            return Err(Problem::new(message).help(help));
        }
    }
    Ok(())
}

/// Gives the first top-level `let` of this name the value of a constant expression.
pub fn set_variable(ast: &mut Ast, name: &str, value: &str) -> Result<()> {
    let mut lets: Vec<_> = (ast.body.iter_mut())
        .filter_map(|stmt| match &mut stmt.node {
            Stmt::Let { name, value } => Some((name.as_str(), value)),
            _ => None,
        })
        .collect();
    let Some(found) = lets.iter().position(|(defined, _)| *defined == name) else {
        let help = match name {
            "ranks" => Some("use `--ranks`".to_owned()),
            _ if lets.is_empty() => None,
            _ => Some(suggest::one_of(name, lets.iter().map(|(defined, _)| *defined))),
        };
        return Err(Problem::new(format!("there is no top-level `let {name}` to set")).maybe_help(help));
    };
    let span = lets[found].1.span;
    let parsed = parse_expr(value).and_then(|expr| constant(&expr));
    let value = parsed
        .map_err(|problem| Problem::new(format!("cannot set `{name}` to `{value}`: {}", problem.message)))?;
    lets[found].1.node = match value {
        Ok(int) => Term::Int(int),
        Err(list) => {
            Term::List(list.into_iter().map(|item| Spanned { node: Term::Int(item), span }).collect())
        }
    };
    Ok(())
}

/// A number, or else a list.
fn constant(expr: &Expr) -> Result<std::result::Result<i64, Vec<i64>>> {
    let mut compiler = Compiler::new();
    let unfolded = match compiler.value(expr)? {
        Value::Int(Int::Const(int)) => return Ok(Ok(int)),
        Value::List(List::Const(list)) => return Ok(Err(list.to_vec())),
        Value::Int(int) => compiler.env.int(&compiler.comms, &int).err(),
        Value::List(list) => compiler.env.list(&compiler.comms, &list).err(),
    };
    Err(unfolded.unwrap_or_else(|| Problem::new("it cannot depend on the rank")))
}
