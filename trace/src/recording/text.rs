//! A recording's calls as a schedule that people can read.

use collcheck_sim::flat::{self, Flat, Item};
use collcheck_sim::syntax::{Ast, Block, Stmt, build};
use collcheck_sim::{IndexMap, Verb};

use super::steps::{Step, Steps};

/// Ranks that make the same calls share a block. With `is_terse`, a call has no `at` that its stack implies.
pub(super) fn text(steps: &Steps, ranks: &[Vec<Step>], is_terse: bool) -> String {
    let mut alike: IndexMap<Vec<u32>, Vec<usize>> = IndexMap::default();
    for (rank, own) in ranks.iter().enumerate().filter(|(_, own)| !own.is_empty()) {
        alike.entry(own.iter().map(|step| step.item).collect()).or_default().push(rank);
    }
    let flat = steps.declarations();
    let mut text = Ast { body: build::block(flat.declarations().into_iter().skip(1)) }.to_string();
    let implied = if is_terse { steps.stacks.default_ats() } else { Vec::new() };
    for (items, who) in &alike {
        let items: Vec<_> = items.iter().map(|&item| &steps.items[item as usize]).collect();
        let mut body = body(&flat, who[0], &items);
        drop_implied(&mut body, &implied);
        text += &format!("\n{}\n", build::on(who, 3, body));
    }
    let calls = alike.keys().flatten().flat_map(|&item| steps.items[item as usize].calls());
    text.extend(flat.origins_of(calls).map(|origins| format!("\n{origins}\n")));
    text
}

/// `implied` has an `at` for each stack.
fn drop_implied(block: &mut Block, implied: &[String]) {
    for stmt in block {
        match &mut stmt.node {
            Stmt::Call(call) => {
                let stack = call.caller.as_ref().and_then(|caller| caller.stack);
                call.at.take_if(|at| stack.and_then(|stack| implied.get(stack as usize)) == Some(at));
            }
            Stmt::Group(body) | Stmt::Async { body, .. } | Stmt::Spawn { body, .. } => {
                drop_implied(body, implied)
            }
            _ => {}
        }
    }
}

fn body(flat: &Flat, rank: usize, mut items: &[&Item]) -> Block {
    let mut body = Block::new();
    while let [first, after_first @ ..] = items {
        let Some((event, stream, inner)) = leading_async(items) else {
            body.extend(flat.block(rank, [*first]));
            items = after_first;
            continue;
        };
        items = &items[inner.len() + 3..];
        // Inside `async`, its stream is the default.
        let mut inner: Vec<Item> = inner.iter().map(|&item| item.clone()).collect();
        flat::calls_mut(&mut inner).into_iter().for_each(|call| call.stream = None);
        let (event, stream) = (build::verbatim(event), build::verbatim(stream));
        body.push(Stmt::Async { event, stream, body: flat.block(rank, &inner) }.into());
    }
    body
}

/// The event, the stream and the body, if the items start with what `async` stands for.
fn leading_async<'a>(items: &'a [&'a Item]) -> Option<(&'a str, &'a str, &'a [&'a Item])> {
    let marker = |at: usize, verb: Verb| match items.get(at)? {
        Item::Call(call) if call.verb == verb && call.origin.is_none() => {
            Some((call.event.as_deref()?, call.stream.as_deref()))
        }
        _ => None,
    };
    let ((event, None), (awaited, Some(stream))) = (marker(0, Verb::Record)?, marker(1, Verb::Wait)?) else {
        return None;
    };
    let is_work = |call: &&flat::Call| {
        (call.verb.communicates() || call.verb == Verb::Compute) && call.stream.as_deref() == Some(stream)
    };
    let len = items[2..].iter().take_while(|item| item.calls().iter().all(is_work)).count();
    (event == awaited && marker(2 + len, Verb::Record)? == (event, Some(stream)))
        .then(|| (event, stream, &items[2..2 + len]))
}
