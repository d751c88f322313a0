//! Edits of a schedule as it is written: smaller numbers, and fewer statements.

use std::collections::BTreeSet;

use collcheck_sim::syntax::{Ast, Block, Expr, Stmt, Term};

use super::search::Search;

/// Whether `ast` already spells out each call, so that these edits would only cost tries.
pub(super) fn is_written_out(ast: &Ast) -> bool {
    fn is_plain(block: &Block) -> bool {
        block.iter().all(|stmt| match &stmt.node {
            Stmt::On { body, .. } | Stmt::Group(body) => is_plain(body),
            Stmt::Call(call) => !call.to_string().contains("rank"),
            Stmt::Ranks(_)
            | Stmt::Incomplete(_)
            | Stmt::Origins(_)
            | Stmt::Assume(_)
            | Stmt::BufferLimit(_)
            | Stmt::Comm { .. }
            | Stmt::Buffer { .. } => true,
            _ => false,
        })
    }
    is_plain(&ast.body)
}

pub(super) fn shrink(search: &mut Search<'_>) {
    let mut ast = search.ast.clone();
    // A try at the full size is slow, so all large numbers first fall together.
    if search.program.call_count() > super::MOST_FLAT_CALLS {
        _ = [2, 16, 256, 4096].into_iter().any(|small| search.edit(&mut ast, |ast| close_gaps(ast, small)));
    }
    search.until_stuck(|search| {
        for index in 0..sizes(&mut ast.body).len() {
            let value = *sizes(&mut ast.body)[index] as u64;
            search.lower(&mut ast, 0, value, |ast, value| *sizes(&mut ast.body)[index] = value as i64);
        }
        // Outer statements first, as in Misherghi and Su's hierarchical delta debugging (2006).
        for depth in 0.. {
            let count = blocks_at(&mut ast.body, depth).iter().map(|block| block.len()).sum();
            if count == 0 {
                break;
            }
            search.for_most(&mut ast, (0..count).collect(), |ast, gone: &[usize]| {
                let mut stays = vec![true; count];
                gone.iter().for_each(|&index| stays[index] = false);
                let mut stays = stays.into_iter();
                for block in blocks_at(&mut ast.body, depth) {
                    block.retain(|_| stays.next() == Some(true));
                }
            });
        }
    });
}

/// The numbers above `small` become the next ones after it, in the order that they had.
fn close_gaps(ast: &mut Ast, small: i64) {
    let large = Vec::from_iter(sizes(&mut ast.body).into_iter().filter(|number| **number > small));
    let order = BTreeSet::from_iter(large.iter().map(|number| **number));
    large.into_iter().for_each(|number| *number = small + order.range(..=*number).count() as i64);
}

fn inner_blocks(stmt: &mut Stmt) -> Vec<&mut Block> {
    match stmt {
        Stmt::Proc { body, .. }
        | Stmt::For { body, .. }
        | Stmt::On { body, .. }
        | Stmt::Group(body)
        | Stmt::EachDevice(body)
        | Stmt::Async { body, .. }
        | Stmt::Spawn { body, .. } => vec![body],
        Stmt::If { branches, otherwise } => {
            branches.iter_mut().map(|branch| &mut branch.body).chain(otherwise).collect()
        }
        _ => Vec::new(),
    }
}

fn blocks_at(block: &mut Block, depth: usize) -> Vec<&mut Block> {
    if depth == 0 {
        return vec![block];
    }
    let inner = block.iter_mut().flat_map(|stmt| inner_blocks(&mut stmt.node));
    inner.flat_map(|block| blocks_at(block, depth - 1)).collect()
}

/// The numbers that set the size of the world and of loops, or pick a rank or an iteration.
fn sizes(block: &mut Block) -> Vec<&mut i64> {
    let mut found = Vec::new();
    for stmt in block {
        let (exprs, inner): (Vec<&mut Expr>, Vec<&mut Block>) = match &mut stmt.node {
            Stmt::Ranks(value) | Stmt::Let { value, .. } => (vec![value], Vec::new()),
            Stmt::Invoke { args, .. } => (args.iter_mut().collect(), Vec::new()),
            Stmt::For { to, body, .. } => (vec![to], vec![body]),
            Stmt::On { ranks, body } => {
                let ends = ranks.iter_mut().flat_map(|range| range.to.iter_mut().chain([&mut range.from]));
                (ends.collect(), vec![body])
            }
            Stmt::If { branches, otherwise } => {
                let parts = branches.iter_mut().map(|branch| (&mut branch.condition, &mut branch.body));
                let (conditions, mut bodies): (Vec<_>, Vec<_>) = parts.unzip();
                bodies.extend(otherwise);
                (conditions, bodies)
            }
            other => (Vec::new(), inner_blocks(other)),
        };
        found.extend(exprs.into_iter().flat_map(numbers));
        found.extend(inner.into_iter().flat_map(sizes));
    }
    found
}

fn numbers(expr: &mut Expr) -> Vec<&mut i64> {
    match &mut expr.node {
        Term::Int(value @ 0..) => vec![value],
        Term::Chain(first, rest) => {
            rest.iter_mut().map(|(_, right)| right).chain([&mut **first]).flat_map(numbers).collect()
        }
        Term::Fold(_, args) => args.iter_mut().flat_map(numbers).collect(),
        _ => Vec::new(),
    }
}
