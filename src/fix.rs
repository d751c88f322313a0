//! Repairing a schedule until it is safe.

use std::fmt;

use collcheck_sim::syntax::Stmt;
use collcheck_verify::repair::{self, Fixed};

use crate::{CheckOptions, Error, Repair, Schedule, Verdict, render};

/// What [`Schedule::fix`] made of a schedule. It displays as `collcheck fix` prints it.
#[derive(Clone)]
pub struct Fix {
    pub(crate) name: String,
    /// The text that the repairs were made in.
    pub(crate) before: String,
    pub(crate) fixed: Fixed,
    /// In the form of the input, if it is safe.
    text: Option<String>,
    /// Its calls were taken from a program, which is what needs the repair.
    pub(crate) is_of_a_program: bool,
}

impl Schedule {
    /// Repairs one finding after another, and checks each repair, until the schedule is safe.
    ///
    /// ```
    /// use collcheck::{Schedule, Verdict};
    ///
    /// let swap = "ranks 2\nsend world peer=(1 - rank) count=8\nrecv world peer=(1 - rank) count=8\n";
    /// let fix = Schedule::parse(swap)?.fix()?;
    /// assert!(fix.repairs()[0].summary.ends_with("in one group"));
    /// Schedule::parse(fix.text().unwrap())?.check()?.assert_verdict(Verdict::Safe);
    /// # Ok::<(), collcheck::Error>(())
    /// ```
    pub fn fix(&self) -> Result<Fix, Error> {
        self.fix_with(&CheckOptions::new())
    }

    /// [`fix`](Self::fix) with the favours, the number of slots and the budget of `options`. The favours
    /// are written into the schedule.
    pub fn fix_with(&self, options: &CheckOptions) -> Result<Fix, Error> {
        let program = self.expand()?;
        let settings = self.settings(&program, options)?;
        let mut notes = Vec::new();
        let mut before = self.document.source.text().to_owned();
        if Self::parse(&before)? != *self {
            notes.push(
                "the overrides are written into the schedule's canonical text, which has no comments"
                    .to_owned(),
            );
            before = self.to_string();
        }
        let mut text = before.clone();
        let added: Vec<_> =
            settings.assumed.iter().filter(|&favour| !program.assumed.contains(favour)).collect();
        if !added.is_empty() {
            text = format!("{}\n{}\n", text.trim_end(), Stmt::Assume(added));
        }
        let mut fixed = repair::fix(&text, &settings);
        fixed.notes.extend(notes);
        let mut text = None;
        if fixed.obstacle.is_none() {
            // What is written is checked as anyone would check it, which also finds it `incomplete`.
            let repaired = Self::parse(&fixed.text)?;
            let report = repaired.check_with(options)?;
            if report.verdict() != Verdict::Safe {
                let verdict = format!("the repaired schedule is `{}`", report.verdict());
                fixed.obstacle = Some(report.judgement.undecided.unwrap_or(verdict));
            } else if self.document.is_converted {
                text = Some(repaired.to_json());
            } else {
                text = Some(fixed.text.clone());
            }
        }
        let is_of_a_program = self.ast.body.iter().any(|stmt| matches!(stmt.node, Stmt::MadeFrom { .. }));
        Ok(Fix { name: self.document.name.clone(), before, fixed, text, is_of_a_program })
    }
}

impl Fix {
    /// The repaired schedule, which is safe. `None` if no repairs were found that make it so.
    pub fn text(&self) -> Option<&str> {
        self.text.as_deref()
    }

    /// The repairs, in the order in which they were made. The lines of each are those of the text
    /// that the ones before it left.
    pub fn repairs(&self) -> &[Repair] {
        &self.fixed.repairs
    }
}

impl fmt::Display for Fix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&render::fix::text(self))
    }
}

impl fmt::Debug for Fix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{self}")
    }
}
