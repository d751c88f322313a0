//! Which account of a program's notes gives its verdict. A fault counts only if nothing unseen or still to come can rule it out.

use std::collections::BTreeSet;

use collcheck_native::lower::{Events, Lowered, lower};
use collcheck_native::{End, Notes};
use collcheck_sim::limits;
use collcheck_trace::recording::{self, Recording};

use super::{HEADING_BYTES, is_fault};
use crate::cli::files;
use crate::error::plain;
use crate::{Error, Finding, FindingKind, Report, Schedule, Verdict};

pub(super) struct Accounts<'a, T> {
    pub judge: &'a dyn Fn(Recording) -> Result<T, Error>,
    pub report: fn(&T) -> &Report,
}

impl<T> Accounts<'_, T> {
    /// The account that decides. If that has no fault, the second is one that has, if the job had stopped moving.
    /// `ranks` is how many the job should have, or 0.
    pub fn of_notes(&self, notes: &Notes, end: &End, ranks: u32) -> Result<(T, Option<T>), Error> {
        let lower = |moving| lower(notes, end, ranks as usize, moving).map_err(plain);
        let none = BTreeSet::new();
        let mut lowered = lower(&none)?;
        let waits = std::mem::take(&mut lowered.waits);
        let whole = if waits.is_empty() { None } else { Some(read(&lowered.events)?) };
        let stopped = self.of_lowered(lowered)?;
        let Some(Recording { schedule, whole, endings, .. }) = whole else { return Ok((stopped, None)) };
        let can_hang = matches!((self.report)(&stopped).verdict(), Verdict::Hangs | Verdict::MayHang);
        let text = format!("ranks {}\n{}", endings.len(), whole.unwrap_or(schedule));
        let expand = || Schedule::read("<notes>", &text)?.expand();
        let moving = waits.moving(can_hang.then(expand).transpose()?.as_ref());
        if moving.is_empty() {
            return Ok((stopped, None));
        }
        let certain = self.of_lowered(lower(&moving)?)?;
        let is_suspect = can_hang && !is_fault((self.report)(&certain));
        Ok((certain, is_suspect.then_some(stopped)))
    }

    fn of_lowered(&self, Lowered { mut events, observed, doubt_of_puts, .. }: Lowered) -> Result<T, Error> {
        let judge = |events: &Events| (self.judge)(read(events)?);
        let suspicion = |finding: &Finding| {
            format!("if nothing unseen orders the calls, there is a fault: {}", finding.message)
        };
        let mut judged = judge(&events)?;
        if let Some(observed) = observed.filter(|_| is_fault((self.report)(&judged))) {
            events = observed;
            let suspected = std::mem::replace(&mut judged, judge(&events)?);
            let findings = (self.report)(&suspected).judgement.findings.first();
            if let Some(finding) = findings.filter(|_| !is_fault((self.report)(&judged))) {
                events.remark(&suspicion(finding), false);
                return judge(&events);
            }
        }
        let findings = &(self.report)(&judged).judgement.findings;
        let is_between_ranks = |it: &&Finding| {
            it.kind == FindingKind::Race && it.places.iter().any(|place| place.rank != it.places[0].rank)
        };
        let Some((sign, race)) = doubt_of_puts.zip(findings.iter().find(is_between_ranks)) else {
            return Ok(judged);
        };
        events.forget_what_puts_touch();
        events.remark(
            &format!(
                "what puts touch was not checked. Something that is not seen may order them, since {sign}"
            ),
            true,
        );
        events.remark(&suspicion(race), false);
        judge(&events)
    }
}

fn read(events: &Events) -> Result<Recording, Error> {
    let write = || tempfile::tempdir().and_then(|folder| events.write(folder.path()).map(|()| folder));
    let folder = write().map_err(|cause| files::failure("write", "a temporary folder", &cause))?;
    recording::read(folder.path(), limits::FILE_BYTES - HEADING_BYTES).map_err(plain)
}
