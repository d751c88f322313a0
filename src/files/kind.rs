//! The kinds of file that commands write, and how an earlier one is told from any other file.

use std::io::{self, Read};

use collcheck_diff::trial::Record;
use collcheck_sim::limits;
use collcheck_sim::syntax::Stmt;

use crate::render::{c, dot, html, perfetto, reproduce};
use crate::{Schedule, Witness};

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Page,
    Graph,
    Trace,
    Witness,
    Schedule,
    Baseline,
    /// The runs that `diff --record` saves.
    Runs,
    /// What `reproduce` saves: NCCL's log, and a C program.
    Log,
    Program,
}

impl Kind {
    pub(super) fn noun(self) -> &'static str {
        match self {
            Self::Page => "page",
            Self::Graph => "wait graph",
            Self::Trace => "trace",
            Self::Witness => "witness",
            Self::Schedule => "schedule",
            Self::Baseline => "baseline",
            Self::Runs => "record of runs",
            Self::Log => "log of `reproduce`",
            Self::Program => "program of `reproduce`",
        }
    }

    /// Whether `file` is of this kind. Other programs' pages, graphs and traces are not.
    pub(super) fn matches(self, file: impl Read) -> io::Result<bool> {
        let enough_bytes = match self {
            Self::Page | Self::Graph | Self::Trace | Self::Log | Self::Program => 1024,
            Self::Witness | Self::Schedule | Self::Baseline | Self::Runs => 2 * limits::FILE_BYTES as u64,
        };
        let mut start = Vec::new();
        file.take(enough_bytes).read_to_end(&mut start)?;
        let text = String::from_utf8_lossy(&start);
        Ok(match self {
            Self::Page => text.replace('\r', "").starts_with(html::START),
            Self::Graph => text.starts_with(dot::START),
            Self::Trace => text.starts_with(perfetto::START),
            Self::Log => text.starts_with(reproduce::LOG_START),
            Self::Program => text.starts_with(c::START),
            Self::Witness => Witness::from_json(&text).is_ok(),
            Self::Baseline => crate::baseline::parse(&text).is_ok(),
            // Notes and small scripts can parse as comments and uses of procedures.
            Self::Schedule => Schedule::read("", &text).is_ok_and(|schedule| {
                schedule.ast.body.iter().any(|stmt| matches!(stmt.node, Stmt::Ranks(_)))
            }),
            Self::Runs => {
                text.lines().next().is_some_and(|line| serde_json::from_str::<Record>(line).is_ok())
            }
        })
    }
}
