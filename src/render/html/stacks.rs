//! A finding's stacks side by side: each from where they part, and whole on request.

use collcheck_sim::program::ConditionKind;

use super::prose::Prose;
use crate::render::stacks::{Branch, Parting};
use crate::render::{clipped, text};
use crate::{Finding, Frame};

const MOST_COLUMNS: usize = 240;

pub(crate) struct Stacks {
    pub(super) heading: Prose,
    pub(super) columns: Vec<Column>,
}

pub(super) struct Column {
    pub labels: Vec<Prose>,
    pub parted: Vec<Row>,
    /// Empty if that would be the same.
    pub whole: Vec<Row>,
}

pub(super) struct Row {
    pub spot: String,
    pub function: String,
    pub conditions: Vec<String>,
    pub code: String,
    pub is_library: bool,
}

impl Stacks {
    pub fn of(finding: &Finding) -> Option<Self> {
        let Parting { heading, branches } = Parting::of(finding)?;
        let column = |Branch { places, frames }: Branch<'_>| Column {
            labels: places.iter().map(|place| Prose::new(&text::label(place))).collect(),
            whole: places[0].stack.iter().filter(|_| places[0].stack.len() > frames.len()).map(row).collect(),
            parted: frames.into_iter().map(row).collect(),
        };
        Some(Self { heading: Prose::new(&heading), columns: branches.into_iter().map(column).collect() })
    }
}

fn row(frame: &Frame) -> Row {
    let short = |text: &str| clipped(text, MOST_COLUMNS);
    let spot = frame.spot();
    let taken = frame.conditions.iter().filter(|condition| condition.kind != ConditionKind::Unless);
    Row {
        function: short(frame.function.as_ref().filter(|&function| *function != spot).map_or("", |it| it)),
        spot: short(&spot),
        conditions: taken.map(|condition| short(&condition.code)).collect(),
        code: short(frame.code.as_deref().unwrap_or_default()),
        is_library: frame.is_library,
    }
}
