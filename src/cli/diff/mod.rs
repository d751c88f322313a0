//! `collcheck diff`

mod args;
mod cases;
mod journal;
#[cfg(test)]
mod planted;
mod replay;
mod save;

use std::io::{self, Write};
use std::time::Instant;

use collcheck_diff::campaign::{Standing, Summary, Tester};
use collcheck_diff::trial::predict;
use collcheck_sim::text::printable;

pub(super) use args::{Args, DEFAULT_MEMORY_BYTES, own_file, seconds};

use super::progress::Progress;
use super::{Format, Output, Status};
use crate::error::plain;
use crate::{Error, render};
use cases::Cases;
use collcheck_diff::supervisor::{self, Supervisor, Unavailable};
use journal::Journal;

pub(super) fn run(args: &Args, output: &mut Output) -> Result<Status, Error> {
    collcheck_os::Allocator::use_large_pages();
    let summary = if args.replay.is_empty() {
        let launch = args.launch()?;
        let (backend, why) = args.backend(launch.as_ref())?;
        let (ranks, deadlines) = (launch.as_ref().map(|launch| launch.world_size), args.deadlines(backend));
        // Every rank of a launcher finds bad flags for itself, and so none waits for another.
        let recipe = args.recipe(ranks)?;
        if let Some(launch) = launch.as_ref().filter(|launch| launch.rank > 0) {
            let served =
                args.workers(backend).and_then(|workers| supervisor::serve(&workers, deadlines, launch));
            return Ok(served.inspect_err(complain).map_or(Status::NoAnswer, |()| Status::AllWell));
        }
        let start =
            |launch| args.workers(backend).and_then(|workers| Supervisor::new(&workers, deadlines, launch));
        // A launcher's other ranks end only once they have met this one. Without a launcher, a bad
        // file is refused before anything is downloaded.
        let launched = launch.map(|launch| start(Some(launch)));
        let cases = Cases::new(args, backend, recipe)?;
        if let Some(why) = why {
            _ = writeln!(io::stderr(), "note: using `--backend {}`, since {why}", backend.name());
        }
        let mut summary = Summary::new(Some(backend));
        match launched.unwrap_or_else(|| start(None)) {
            Ok(supervisor) => {
                let mut tester = Tester::new(args.campaign(backend, ranks), supervisor, predict);
                campaign(args, cases, &mut tester, &mut summary)?;
            }
            Err(unavailable) => summary.unavailable = Some(unavailable),
        }
        summary
    } else {
        replay::run(args)?
    };
    match output.format {
        Format::Json => output.json(&render::campaign::json(&summary)),
        Format::Text if summary.unavailable.is_some() && summary.results.is_empty() => {}
        Format::Text => output.text(&render::campaign::text(&summary)),
    }
    summary.unavailable.iter().for_each(complain);
    Ok(if summary.count(Standing::Disagreed) > 0 {
        Status::Found
    } else if summary.unavailable.is_some() || summary.count(Standing::Agreed) == 0 {
        Status::NoAnswer
    } else {
        Status::AllWell
    })
}

fn complain(unavailable: &Unavailable) {
    super::complain(&plain(unavailable.problem()));
}

fn campaign(args: &Args, mut cases: Cases, tester: &mut Tester, summary: &mut Summary) -> Result<(), Error> {
    save::check_folder(&args.out)?;
    let mut journal = args.record.as_deref().map(|path| Journal::new(path, &args.files)).transpose()?;
    let (started, total, progress) = (Instant::now(), cases.total(), Progress::bar(cases.total()));
    let show = |summary: &Summary, doing: &str| {
        if progress.is_shown() {
            progress.bar.set_position(summary.results.len() as u64);
            progress.bar.set_message(format!("{}; {}", summary.counts(), printable(doing)));
        }
    };
    while let Some(case) = cases.next() {
        if args.time_limit.is_some_and(|limit| started.elapsed() >= limit) {
            summary.not_started = total - summary.results.len() as u64;
            break;
        }
        show(summary, &case.name);
        let (mut result, runs) = match tester.test(&case.name, case.seed, &case.subject) {
            Ok(tested) => tested,
            Err(unavailable) => {
                summary.unavailable = Some(unavailable);
                summary.not_started = total - summary.results.len() as u64;
                break;
            }
        };
        if let Some((journal, record)) = journal.as_mut().zip(tester.record(&case.name, &case.subject, runs))
        {
            journal.add(&record)?;
        }
        if let Some((way, disagreement)) = result.disagreement() {
            show(summary, &format!("shrinking {}", case.name));
            result.saved = Some(save::shrink_and_save(args, tester, &case, way, disagreement)?);
        }
        if result.was_compared() {
            cases.cover(&case);
        }
        summary.results.push(result);
    }
    summary.library = tester.library().cloned();
    summary.coverage = cases.into_coverage();
    Ok(())
}
