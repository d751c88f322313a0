//! Looking past a finding that is accepted. A run ends at its first hang, and calls are matched only up to
//! their first mismatch. So what lies behind shows only in a copy in which the finding is mended.

use collcheck_sim::syntax::Ast;
use collcheck_sim::{CallPos, Source, WorldRank, expand};

use super::calls::{Calls, Token};
use super::{Faulty, Loaded, MOST_CALLS_TO_FIX, MOST_RANKS, rechecking, text};
use crate::{Finding, Judgement, Settings, site};

fn editable(ast: &Ast, source: &Source) -> Option<(Loaded, Calls)> {
    let program = expand::expand(ast).ok()?;
    if program.call_count() > MOST_CALLS_TO_FIX || program.world_size() > MOST_RANKS {
        return None;
    }
    let loaded = Loaded { source: source.clone(), ast: ast.clone(), program };
    Calls::read(&loaded).map(|calls| (loaded, calls))
}

/// The same calls written out, each with an `at` that names its line in `file`, so that repairs move no
/// place. `None` where that cannot be done.
pub fn with_origins(ast: &Ast, source: &Source, file: &str) -> Option<String> {
    // Only the text says when a shared thread comes to each call.
    let (loaded, mut calls) = editable(ast, source).filter(|(it, _)| it.program.shared_threads.is_empty())?;
    for (rank, tokens) in calls.ranks.iter_mut().enumerate() {
        for (at, token) in tokens.iter_mut().enumerate() {
            let span = loaded.program.call(WorldRank::new(rank), CallPos::new(at)).span;
            if let (Token::Call(call), None) = (token, loaded.program.origin(span)) {
                call.origin = Some(format!("{file}:{}: {}", source.line(span), site::code(source, span)));
            }
        }
    }
    calls.apply(&Vec::new())?.0.to_text()
}

/// The schedule after a repair of one of `findings`, which are among those of `judgement`.
pub fn mended(
    ast: &Ast,
    source: &Source,
    settings: &Settings,
    judgement: &Judgement,
    findings: &[&Finding],
) -> Option<String> {
    let (loaded, calls) = editable(ast, source)?;
    let settings = rechecking(&Settings { slots: judgement.slots.or(settings.slots), ..settings.clone() });
    let faulty = Faulty { loaded: &loaded, calls: &calls, judgement, settings: &settings };
    let tries = super::most_tries(loaded.program.call_count());
    let best = |finding| {
        let repairs = faulty.repairs(finding, tries).into_iter().rev();
        repairs.max_by_key(|it| (it.mends_the_finding, it.progress))
    };
    let changes = findings.iter().copied().find_map(best)?.proposal.changes;
    let (edited, _) = calls.apply(&changes)?;
    match loaded.program.shared_threads.is_empty() {
        true => edited.to_text(),
        false => Some(text::edit(&loaded, &calls, &changes, &edited)?.source.text().to_owned()),
    }
}
