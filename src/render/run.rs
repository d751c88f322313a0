//! A run as text: how it ended, where ranks stand, and a look at the buffers.

use annotate_snippets::Level;
use collcheck_sim::run::Memory;
use collcheck_sim::text::{count, ranks};
use collcheck_sim::{BufferId, IndexMap, WorldRank};
use collcheck_verify::Ending;

use super::{Style, text};
use crate::{DType, FindingKind, Run, Value};

const MOST_VALUES: usize = 16;
const MOST_ROWS: usize = 16;

pub(crate) fn text(run: &Run, buffers: &[BufferId], style: Style) -> String {
    let simulation = &run.simulation;
    let mut text = text::warnings(&run.document, &run.warnings, style);
    for finding in run.findings() {
        let stopped = simulation.ending == Ending::Refused
            || matches!(finding.kind, FindingKind::Deadlock | FindingKind::MissingCall);
        text += &text::finding(
            &run.document,
            finding,
            if stopped { Level::ERROR } else { Level::WARNING },
            style,
        );
    }
    let withheld: Vec<_> = simulation.withheld.iter().collect();
    let favours = if withheld.is_empty() {
        "with all favours".to_owned()
    } else {
        format!("without {}", text::favours(&withheld))
    };
    let conditions = format!("{}, seed {}, {favours}", count(run.ranks as u64, "rank"), run.seed);
    text += &match &simulation.ending {
        Ending::Finished => format!("finished: {conditions}\n"),
        Ending::Stuck => format!("stuck: {conditions}\n"),
        Ending::Refused => "not run: NCCL gives these calls no meaning\n".to_owned(),
    };
    for standing in run.standings() {
        let who: Vec<_> = standing.ranks.iter().copied().map(WorldRank).collect();
        text += &format!("  {}: the host {}\n", ranks(&who), standing.host);
        text.extend(standing.kernels.iter().map(|kernel| format!("    {kernel}\n")));
    }
    if let Some(memory) = simulation.memory.as_ref().filter(|_| run.finished()) {
        text.extend(buffers.iter().map(|&buffer| contents(run, memory, buffer)));
    }
    text
}

/// One row for each set of ranks with equal contents.
fn contents(run: &Run, memory: &Memory, buffer: BufferId) -> String {
    let decl = &run.buffers[buffer.index()];
    let mut rows: IndexMap<u64, Vec<WorldRank>> = IndexMap::default();
    (0..run.ranks)
        .map(WorldRank::new)
        .for_each(|rank| rows.entry(memory.digest(rank, buffer)).or_default().push(rank));
    let mut text = format!("{} ({})\n", decl.name, decl.dtype);
    for (digest, who) in rows.iter().take(MOST_ROWS) {
        let values = memory.values(who[0], buffer);
        let rest = if values.len() > MOST_VALUES {
            format!(", ...] ({} elements, hash {digest:016x})", values.len())
        } else {
            "]".to_owned()
        };
        let shown: Vec<_> = values.take(MOST_VALUES).map(|value| show(value, decl.dtype)).collect();
        text += &format!("  {}: [{}{rest}\n", ranks(who), shown.join(", "));
    }
    if rows.len() > MOST_ROWS {
        text += &format!(
            "  and {}; `--format json` has them all\n",
            count((rows.len() - MOST_ROWS) as u64, "more row")
        );
    }
    text
}

fn show(value: Value, dtype: DType) -> String {
    match value {
        Value::Float(float) if dtype != DType::F64 => format!("{:?}", float as f32),
        Value::Float(float) => format!("{float:?}"),
        Value::Int(int) => int.to_string(),
        other => format!("{other:?}"),
    }
}
