//! From a recorder's events to a schedule. Nothing here knows of PyTorch or of any other program.
//!
//! A recorder writes one file for each rank (`events`). `steps` turns those into calls, `buffers` gives
//! allocations their buffers, `stacks` keeps each stack once, and `prefix` finds how much can be judged if ranks were cut short.

mod buffers;
mod captures;
mod events;
mod names;
mod prefix;
mod stacks;
mod steps;
mod streams;
mod text;

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use collcheck_sim::text::printable;
use collcheck_sim::{IndexMap, Problem, Result};

pub use events::{Ending, State};
use events::{Event, FORMAT, Header};
use steps::{Step, Steps};

/// More ranks than any recorder runs.
const MOST_RANKS: usize = 4096;

pub struct Recording {
    /// The declarations and the calls, without `ranks`. If ranks were cut short, it has only the calls
    /// that got their counterparts.
    pub schedule: String,
    /// In that case, all that they did. A mismatch or a race in this one is real too.
    pub whole: Option<String>,
    /// Otherwise, the schedule with the aborts that end processes, if there are any. An abort can end a hang
    /// as well as cause one, so both must be safe.
    pub with_exits: Option<String>,
    /// By rank.
    pub endings: Vec<Ending>,
    /// What limits this recording, each with whether calls are missing because of it.
    pub notes: IndexMap<String, bool>,
}

/// Reads `rank-0.jsonl` and the rest. A schedule of more than `most_bytes` is cut short.
pub fn read(folder: &Path, most_bytes: usize) -> Result<Recording> {
    let (header, _) = read_rank(folder, 0, false)?;
    let mut steps = Steps::new(header.ranks);
    let (mut ranks, mut endings, mut notes) = (Vec::new(), Vec::new(), IndexMap::default());
    for rank in 0..header.ranks {
        let (own, events) = read_rank(folder, rank, true)?;
        if (own.rank, own.ranks) != (rank, header.ranks) {
            let message = format!(
                "it is of rank {} of {}, and not of rank {rank} of {}",
                own.rank, own.ranks, header.ranks
            );
            return Err(fault(folder, rank, 1, &message));
        }
        ranks.push(
            steps.of_rank(rank, &events).map_err(|(line, message)| fault(folder, rank, line, &message))?,
        );
        let mut ending =
            Ending { state: State::Failed, at: None, detail: Some("its events have no `end`".to_owned()) };
        for (_, event) in events {
            match event {
                Event::Note { text, is_gap } => *notes.entry(text).or_default() |= is_gap,
                Event::End(own) => ending = own,
                _ => {}
            }
        }
        endings.push(ending);
    }
    let mut whole = text::text(&steps, &ranks, false);
    let is_terse = whole.len() > most_bytes;
    let text = |steps: &Steps, ranks: &[Vec<Step>]| text::text(steps, ranks, is_terse);
    if is_terse {
        whole = text(&steps, &ranks);
    }
    while whole.len() > most_bytes {
        if ranks.iter().all(Vec::is_empty) {
            return Err(Problem::new("the recording's declarations alone are larger than a schedule may be"));
        }
        let share = 0.9 * most_bytes as f64 / whole.len() as f64;
        ranks.iter_mut().for_each(|steps| steps.truncate((steps.len() as f64 * share) as usize));
        let detail = Some("its calls fill the largest schedule that can be read".to_owned());
        for ending in
            endings.iter_mut().filter(|ending| !matches!(ending.state, State::Failed | State::Unsupported))
        {
            *ending = Ending { state: State::Limit, at: None, detail: detail.clone() };
        }
        whole = text(&steps, &ranks);
    }
    let states: Vec<_> = endings.iter().map(|ending| ending.state).collect();
    let lengths = prefix::judged_lengths(&ranks, &steps.meetings, &states);
    if ranks.iter().map(Vec::len).eq(lengths.iter().copied()) {
        let exits = std::mem::take(&mut steps.exits);
        let has_exits = !exits.is_empty() && states.iter().all(|&state| state == State::Finished);
        exits.into_iter().for_each(|(rank, exit)| ranks[rank].extend(exit));
        let with_exits = has_exits.then(|| text(&steps, &ranks));
        return Ok(Recording { schedule: whole, whole: None, with_exits, endings, notes });
    }
    ranks.iter_mut().zip(lengths).for_each(|(steps, length)| steps.truncate(length));
    Ok(Recording { schedule: text(&steps, &ranks), whole: Some(whole), with_exits: None, endings, notes })
}

fn path(folder: &Path, rank: usize) -> std::path::PathBuf {
    folder.join(format!("rank-{rank}.jsonl"))
}

fn fault(folder: &Path, rank: usize, line: usize, message: &str) -> Box<Problem> {
    Problem::new(printable(&format!("{}:{line}: {message}", path(folder, rank).display())))
}

/// Each event with its line.
fn read_rank(folder: &Path, rank: usize, with_events: bool) -> Result<(Header, Vec<(usize, Event)>)> {
    let at = |line: usize| move |cause: &dyn std::fmt::Display| fault(folder, rank, line, &cause.to_string());
    let mut lines = BufReader::new(File::open(path(folder, rank)).map_err(|cause| at(1)(&cause))?).lines();
    let first = lines.next().unwrap_or(Ok(String::new())).map_err(|cause| at(1)(&cause))?;
    let header: Header = serde_json::from_str(&first).map_err(|cause| at(1)(&cause))?;
    if header.format != FORMAT {
        return Err(at(1)(&format_args!(
            "these events have format {}, and this collcheck reads format {FORMAT}",
            header.format
        )));
    }
    if !(1..=MOST_RANKS).contains(&header.ranks) {
        return Err(at(1)(&format_args!("`ranks` must be from 1 to {MOST_RANKS}")));
    }
    let event = |(line, number): (std::io::Result<String>, usize)| {
        let line = line.map_err(|cause| at(number)(&cause))?;
        Ok((number, serde_json::from_str(&line).map_err(|cause| at(number)(&cause))?))
    };
    let events = lines.zip(2..).take_while(|_| with_events).map(event).collect::<Result<_>>()?;
    Ok((header, events))
}
