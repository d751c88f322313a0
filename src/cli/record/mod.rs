//! `collcheck record`

mod recorder;
mod report;
mod sources;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use collcheck_sim::Problem;

use super::diff::seconds;
use super::pictures::PictureFlags;
use super::{Output, Status, favour_parser, files, parse_bytes};
use crate::error::plain;
use crate::files::{Destination, Kind};
use crate::{CheckOptions, Error, Favour, Report, Schedule, Verdict};
use recorder::Recorded;

/// Each is a process with its own copy of the model.
const MOST_RANKS: i64 = 256;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  collcheck record --ranks 8 -o job.sched -- train.py --steps 3
  collcheck record --ranks 2 -- -m package.train")]
pub(super) struct Args {
    /// How many ranks to run in all
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=MOST_RANKS))]
    ranks: u32,
    /// Spread the ranks evenly over this many nodes
    #[arg(long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u32).range(1..=MOST_RANKS))]
    nodes: u32,
    /// Keep large tensors without their contents, so that a model of real size fits
    #[arg(long)]
    shapes_only: bool,
    /// A Python file with stand-ins for kernels that exist only for GPUs
    #[arg(long, value_name = "FILE")]
    stand_ins: Vec<PathBuf>,
    /// Save the schedule here
    #[arg(short, long = "out", value_name = "FILE")]
    output: Option<PathBuf>,
    /// The Python that has PyTorch
    #[arg(long, value_name = "PROGRAM", default_value = "python3")]
    python: PathBuf,
    /// Stop the script after this long, and check what it has done
    #[arg(long, value_name = "SECONDS", default_value = "600", value_parser = seconds)]
    timeout: Duration,
    /// Stop each rank after this many communication calls, and check those
    #[arg(long, value_name = "N", default_value = "20000", value_parser = clap::value_parser!(u64).range(1..))]
    max_calls: u64,
    /// Start a new Python for each rank, even where ranks share a hash seed
    #[arg(long)]
    no_fork: bool,
    /// Try a version of PyTorch that is not supported
    #[arg(long)]
    any_torch: bool,
    /// Take these favours as granted
    #[arg(long, value_name = "FAVOUR,...", value_delimiter = ',', value_parser = favour_parser())]
    assume: Vec<Favour>,
    /// The largest message that can be buffered [default: 256MiB]
    #[arg(long, value_name = "BYTES", value_parser = parse_bytes)]
    buffer_limit: Option<u64>,
    #[command(flatten)]
    pictures: PictureFlags,
    /// The script, or `-m` and a module, with its arguments
    #[arg(value_name = "SCRIPT", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Args {
    fn is_module(&self) -> bool {
        self.command[0] == "-m"
    }

    /// Without any `-m`.
    fn script_and_arguments(&self) -> &[OsString] {
        &self.command[usize::from(self.is_module())..]
    }

    /// Or the module's name.
    fn script(&self) -> &Path {
        self.script_and_arguments().first().map_or(Path::new("-m"), Path::new)
    }

    /// Refuses now what would otherwise fail after a long run.
    fn validate(&self) -> Result<(), Error> {
        if self.script_and_arguments().is_empty() {
            return Err(plain(Problem::new("`-m` needs the name of a module")));
        }
        if !self.ranks.is_multiple_of(self.nodes) {
            let problem =
                Problem::new(format!("{} ranks do not spread evenly over {} nodes", self.ranks, self.nodes));
            return Err(plain(problem.help("`--ranks` counts the ranks of all nodes together")));
        }
        for path in &self.stand_ins {
            path.metadata().map_err(|cause| files::failure("read", &files::shown(path), &cause))?;
        }
        let script = self.script();
        if let Some(cause) = script.metadata().err().filter(|_| !self.is_module()) {
            let problem = Problem::new(format!("cannot read {}: {cause}", files::shown(script)));
            return Err(plain(
                problem.help("after `--`, write the script itself, without `python` or `torchrun`"),
            ));
        }
        Ok(())
    }
}

pub(super) fn run(args: &Args, output: &mut Output) -> Result<Status, Error> {
    record(args, output).inspect_err(|error| {
        if output.sarif {
            output.sarif(&[report::failure_case(args, error.clone())]);
        }
    })
}

fn record(args: &Args, output: &mut Output) -> Result<Status, Error> {
    args.validate()?;
    let out = Destination::if_given(&args.output, Kind::Schedule, &[args.script()])?;
    let pictures = args.pictures.destinations(&[args.script()], ("--out", &out))?;
    let recorded = match recorder::run(args)? {
        Ok(recorded) => recorded,
        Err(unavailable) => return Ok(report::unavailable(args, &unavailable, output)),
    };
    let recording = &recorded.recording;
    // Ranks that were cut short leave calls without counterparts. Those prove no hang, but they can
    // still mismatch or race.
    let whole = recording.whole.as_deref().map(|calls| check(args, &recorded, calls)).transpose()?;
    let (mut text, mut report) = match whole.filter(|(_, report)| report.verdict() == Verdict::Invalid) {
        Some(invalid) => invalid,
        None => check(args, &recorded, &recording.schedule)?,
    };
    if let Some(calls) = recording.with_exits.as_deref().filter(|_| report.verdict() == Verdict::Safe) {
        (text, report) = check(args, &recorded, calls)?;
    }
    if let Some(out) = out {
        out.write(&text)?;
    }
    report::print(args, &recorded, (&text, report), &pictures, output)
}

fn check(args: &Args, recorded: &Recorded, calls: &str) -> Result<(String, Report), Error> {
    let text = report::heading(args, recorded) + calls;
    let name = args.output.as_ref().map_or("<recording>".into(), |path| path.display().to_string());
    let options = CheckOptions {
        assumed: args.assume.iter().copied().collect(),
        buffer_limit_bytes: args.buffer_limit,
        ..CheckOptions::new()
    };
    let report = Schedule::read(&name, &text)?.check_with(&options)?;
    Ok((text, report))
}
