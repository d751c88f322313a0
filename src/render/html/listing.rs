//! The lines that a page links to: the schedule's, and those that calls quote from the user's program.

use std::collections::BTreeMap;

use collcheck_sim::IndexMap;

use crate::Origin;
use crate::render::{Document, clipped};

/// Of a longer schedule, only the lines near those that are linked are shown.
const MOST_BYTES: usize = 40_000;
const MOST_LINES: usize = 400;
const CONTEXT_LINES: usize = 2;
const MOST_COLUMNS: usize = 240;

pub(super) struct Link {
    pub anchor: String,
    pub text: String,
    /// The line itself, if it is known.
    pub code: String,
}

pub(super) struct Listing {
    pub name: String,
    pub lines: Vec<Line>,
}

#[derive(Default)]
pub(super) struct Line {
    pub anchor: String,
    /// Empty for an origin that has none.
    pub number: String,
    pub code: String,
    pub comment: String,
    pub at_fault: bool,
    pub after_gap: bool,
}

pub(super) struct Sources<'a> {
    schedule: Option<(&'a str, Vec<&'a str>)>,
    /// The schedule's linked lines, and whether a finding names them.
    linked: BTreeMap<usize, bool>,
    /// By file and line, 0 for none: the code, and the same.
    origins: IndexMap<String, BTreeMap<u32, (String, bool)>>,
}

impl<'a> Sources<'a> {
    pub fn new(schedule: Option<&'a Document>) -> Self {
        let schedule = schedule.map(|it| (it.name.as_str(), it.source.text().lines().collect()));
        Self { schedule, linked: BTreeMap::new(), origins: IndexMap::default() }
    }

    /// To the user's own line, if that is all there is or its code is known; otherwise to the schedule's.
    pub fn link(&mut self, line: Option<usize>, origin: Option<&Origin>, at_fault: bool) -> Option<Link> {
        let in_schedule = line.zip(self.schedule.as_ref()).and_then(|(line, (_, lines))| {
            let code = clipped(lines.get(line.checked_sub(1)?)?.trim(), MOST_COLUMNS);
            *self.linked.entry(line).or_default() |= at_fault;
            Some(Link { anchor: format!("L{line}"), text: format!("line {line}"), code })
        });
        let Some(origin) = origin else { return in_schedule };
        let base = origin.file.rsplit('/').next().unwrap_or_default();
        let text = clipped(base, 80) + &origin.line.map_or(String::new(), |line| format!(":{line}"));
        if let (Some(link), None) = (in_schedule, &origin.code) {
            return Some(Link { text, ..link });
        }
        let (entry, number) = (self.origins.entry(origin.file.clone()), origin.line.unwrap_or(0));
        let anchor = format!("F{}-{number}", entry.index());
        let code = clipped(origin.code.as_deref().unwrap_or_default(), MOST_COLUMNS);
        entry.or_default().entry(number).or_insert((code.clone(), false)).1 |= at_fault;
        Some(Link { anchor, text, code })
    }

    pub fn listings(self) -> Vec<Listing> {
        let mut listings = Vec::new();
        for (file, (name, lines)) in self.origins.iter().enumerate() {
            let line = |(&number, (code, at_fault)): (&u32, &(String, bool))| Line {
                anchor: format!("F{file}-{number}"),
                number: if number == 0 { String::new() } else { number.to_string() },
                code: code.clone(),
                at_fault: *at_fault,
                after_gap: lines.range(..number).next_back().is_some_and(|(before, _)| before + 1 < number),
                ..Line::default()
            };
            listings
                .push(Listing { name: clipped(name, MOST_COLUMNS), lines: lines.iter().map(line).collect() });
        }
        listings.extend(self.schedule.iter().map(|(name, lines)| self.of_schedule(name, lines)));
        listings
    }

    fn of_schedule(&self, name: &str, lines: &[&str]) -> Listing {
        let is_short =
            lines.len() <= MOST_LINES && lines.iter().map(|line| line.len()).sum::<usize>() <= MOST_BYTES;
        let is_near = |n: usize| {
            self.linked.range(n.saturating_sub(CONTEXT_LINES)..=n + CONTEXT_LINES).next().is_some()
        };
        let is_shown = |number| is_short || is_near(number);
        let line = |number: usize| {
            let text = clipped(lines[number - 1], MOST_COLUMNS);
            let comment = text.find('#').filter(|&at| !text[..at].contains('"')).unwrap_or(text.len());
            Line {
                anchor: format!("L{number}"),
                number: number.to_string(),
                code: text[..comment].to_owned(),
                comment: text[comment..].to_owned(),
                at_fault: self.linked.get(&number) == Some(&true),
                after_gap: number > 1 && !is_shown(number - 1),
            }
        };
        let lines = (1..=lines.len()).filter(|&number| is_shown(number)).map(line).collect();
        Listing { name: clipped(name, MOST_COLUMNS), lines }
    }
}
