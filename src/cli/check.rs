//! `collcheck check`

use std::path::{Path, PathBuf};

use super::baseline::BaselineFlags;
use super::check_flags::CheckFlags;
use super::input::Overrides;
use super::pictures::{PictureFlags, Pictures};
use super::{Format, Output, Status, batch, complain, files, sweep};
use crate::files::{Destination, Kind};
use crate::render::batch::Case;
use crate::render::{self, Style};
use crate::{Error, Schedule, Verdict};

#[derive(clap::Args)]
#[command(after_help = "\
`--set` and `--ranks` also take ranges and series, such as 1..33 or 2,4,8. Every combination is then
checked, and the report says which fail. A range leaves out its end.")]
pub(super) struct Args {
    /// Schedules, as text or JSON; `-` is standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    overrides: Overrides,
    #[command(flatten)]
    flags: CheckFlags,
    #[command(flatten)]
    baseline: BaselineFlags,
    /// Save the hang for `run --witness`; a second one goes to FILE with `.2` before its extension
    #[arg(long, value_name = "FILE")]
    witness: Option<PathBuf>,
    #[command(flatten)]
    pictures: PictureFlags,
}

pub(super) fn run(args: &Args, output: &mut Output) -> Result<Status, Error> {
    let options = args.flags.options();
    let witness = Destination::if_given(&args.witness, Kind::Witness, &args.files)?;
    let gate = args.baseline.open(&args.files)?;
    let pictures = args.pictures.destinations(&args.files, [("--witness", &witness), gate.output()])?;
    let points = sweep::points(&args.overrides.axes())?;
    let (schedules, mut cases) = batch::check(&args.files, &args.overrides, &points, &options, &gate)?;
    let is_single = args.files.len() == 1 && points[0].is_empty();
    if let (Err(error), true) = (&cases[0].outcome, is_single && !output.sarif) {
        return Err(error.clone());
    }
    let has_failed = cases.iter().any(|case| case.outcome.is_err());
    let baseline =
        gate.close(cases.iter_mut().filter_map(|case| case.outcome.as_mut().ok()).collect(), has_failed)?;
    let saved = save(args, (witness.as_ref(), &pictures), &schedules, &cases, is_single)? + &baseline.text;
    for case in render::batch::explained(&cases) {
        if let Err(error) = &case.outcome {
            let help = (!case.point.is_empty()).then(|| format!("this is {}", case.title()));
            complain(&error.clone().with_help(help));
        }
    }
    match (output.format, cases[0].outcome.as_ref().ok().filter(|_| is_single)) {
        _ if output.sarif => output.sarif(&cases),
        (Format::Text, Some(report)) => {
            output.text(&(render::text::report(report, Style::Coloured) + &saved))
        }
        (Format::Text, None) => output.text(&(render::batch::text(&cases, Style::Coloured) + &saved)),
        (Format::Json, Some(report)) => output.json(&baseline.added_to(&render::json::report(report))),
        (Format::Json, None) => output.json(&baseline.added_to(&render::batch::json(&cases))),
    }
    let status = |case: &Case| match &case.outcome {
        Err(error) if error.is_shortage() => Status::NoAnswer,
        Err(_) => Status::BadInput,
        Ok(report) if report.verdict() == Verdict::Safe => Status::AllWell,
        Ok(report) if report.verdict() == Verdict::Inconclusive => Status::NoAnswer,
        Ok(_) => Status::Found,
    };
    let gravest_first = [Status::BadInput, Status::Found, Status::NoAnswer];
    let gravest = gravest_first.into_iter().find(|&grave| cases.iter().any(|case| status(case) == grave));
    Ok(gravest.unwrap_or(Status::AllWell))
}

/// Writes the files that were asked for, of the first case that fails. Returns what to say of that.
fn save(
    args: &Args,
    (witness, pictures): (Option<&Destination>, &Pictures),
    schedules: &[Option<Schedule>],
    cases: &[Case],
    is_single: bool,
) -> Result<String, Error> {
    let reports = || cases.iter().filter_map(|case| Some((case, case.outcome.as_ref().ok()?)));
    let mut saved = String::new();
    let hang = reports().find(|(_, report)| !report.witnesses().is_empty());
    if let Some((first, (case, report))) = witness.zip(hang) {
        let which = if is_single { String::new() } else { format!(" {}", case.title()) };
        // A second witness cannot be numbered after a descriptor or a device, and follows the first there.
        let is_stream = first.is_stream();
        for (k, witness) in report.witnesses().iter().enumerate() {
            let path = if is_stream { first.path().to_owned() } else { numbered(first.path(), k) };
            Destination::new(&path, Kind::Witness, &args.files)?.write(&witness.to_json())?;
            let word = files::shell_word(&path);
            saved += &format!("  replay{which} with: collcheck run --witness={word}\n");
        }
    }
    if args.witness.is_some() && hang.is_none() {
        saved += "  no witness was saved, as there is no hang to replay\n";
    }
    let drawn = reports().min_by_key(|(case, report)| (report.judgement.findings.is_empty(), case.is_safe()));
    if let Some((case, report)) = drawn.filter(|_| pictures.are_wanted()) {
        let schedule = schedules[case.file].clone().expect("a file that has a report was read");
        pictures.save(&case.title(), &args.overrides.apply(schedule, &case.point)?, report)?;
        saved.extend((!is_single).then(|| format!("  the picture is of {}\n", case.title())));
    }
    Ok(saved)
}

/// `hang.json`, `hang.2.json`, `hang.3.json`
fn numbered(first: &Path, index: usize) -> PathBuf {
    match index {
        0 => first.to_owned(),
        _ => first
            .with_extension((index + 1).to_string())
            .with_added_extension(first.extension().unwrap_or_default()),
    }
}
