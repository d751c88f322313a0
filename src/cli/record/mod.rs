//! `collcheck record`

mod accounts;
pub(super) mod folder;
mod program;
mod recorder;
mod report;
mod sources;
mod subject;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::ArgPredicate;
use collcheck_sim::Problem;
use collcheck_trace::recording::{Recording, State};

use super::baseline::{BaselineFlags, Gate};
use super::diff::seconds;
use super::pictures::PictureFlags;
use super::{Output, Status, favour_parser, files, parse_bytes, wheel};
use crate::error::plain;
use crate::files::{Destination, Kind};
use crate::{CheckOptions, Error, Favour, Report, Schedule, Verdict};
use subject::Subject;

/// Each is a process with its own copy of the model.
const MOST_RANKS: i64 = 256;
/// Room for the comments that head a schedule.
const HEADING_BYTES: usize = 1 << 20;
const PROGRAMS: &str = "For programs in C, C++ and Rust";

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  collcheck record --ranks 8 -o job.sched -- train.py --steps 3
  collcheck record --ranks 2 -- -m package.train
  collcheck record --ranks 4 -- ./a.out
  collcheck record --ranks 4 --nccl-version 2.32.7 -- mpirun -n 4 ./a.out
  srun collcheck record --on-gpus notes/ -- ./a.out")]
pub(super) struct Args {
    /// How many ranks to run in all, or for a program, how many devices there are
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=MOST_RANKS))]
    #[arg(
        required_unless_present = "on_gpus",
        default_value_if("on_gpus", ArgPredicate::IsPresent, "1"),
        required = false
    )]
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
    /// How much a link can buffer [default: surely 512KiB, and at most 256MiB]
    #[arg(long, value_name = "BYTES", value_parser = parse_bytes)]
    buffer_limit: Option<u64>,
    /// libnccl.so.2 or its folder [default: search, as `collcheck doctor` does]
    #[arg(long, value_name = "PATH", help_heading = PROGRAMS)]
    nccl_library: Option<PathBuf>,
    /// Use this NCCL, such as 2.32.7, which pip downloads into your cache the first time
    #[arg(long, value_name = "V", value_parser = wheel::Version::parse, conflicts_with = "nccl_library", help_heading = PROGRAMS)]
    nccl_version: Option<wheel::Version>,
    /// Once the program has touched so much, its allocations fail [default: half of what is free]
    #[arg(long, value_name = "BYTES", value_parser = parse_bytes, help_heading = PROGRAMS)]
    memory_limit: Option<u64>,
    /// Run on this machine's GPUs, and only write notes here, for `import` and `diagnose`
    #[arg(long, value_name = "FOLDER", help_heading = PROGRAMS)]
    #[arg(conflicts_with_all = ["ranks", "nodes", "output", "timeout", "max_calls", "assume", "buffer_limit", "html", "dot"])]
    #[arg(conflicts_with_all = ["nccl_library", "nccl_version", "memory_limit", "baseline", "write_baseline"])]
    on_gpus: Option<PathBuf>,
    #[command(flatten)]
    #[command(next_help_heading = None)]
    baseline: BaselineFlags,
    #[command(flatten)]
    pictures: PictureFlags,
    /// A Python script, `-m` and a module, or any other command, with its arguments
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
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

    fn subject(&self) -> Subject {
        if self.is_module() { Subject::Script } else { Subject::of(self.script()) }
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
        let for_scripts = [
            ("--shapes-only", self.shapes_only),
            ("--stand-ins", !self.stand_ins.is_empty()),
            ("--no-fork", self.no_fork),
            ("--any-torch", self.any_torch),
        ];
        let for_programs = [
            ("--nccl-library", self.nccl_library.is_some()),
            ("--nccl-version", self.nccl_version.is_some()),
            ("--memory-limit", self.memory_limit.is_some()),
            ("--on-gpus", self.on_gpus.is_some()),
        ];
        let (subject, script) = (self.subject(), self.script());
        let is_read = subject == Subject::Script && !self.is_module();
        if let Some(cause) = script.metadata().err().filter(|_| is_read) {
            let problem = Problem::new(format!("cannot read {}: {cause}", files::shown(script)));
            let help = "after `--`, write a program, or a script itself without `python` or `torchrun`";
            return Err(plain(problem.help(help)));
        }
        let (others, kind) = match subject {
            Subject::Script => (for_programs, "a Python script"),
            Subject::Program => (for_scripts, "a program that is not Python"),
        };
        if let Some((flag, _)) = others.iter().find(|(_, is_given)| *is_given) {
            return Err(plain(Problem::new(format!(
                "`{flag}` is not for {kind}, as {} is",
                files::shown(script)
            ))));
        }
        for path in &self.stand_ins {
            path.metadata().map_err(|cause| files::failure("read", &files::shown(path), &cause))?;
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
    if let Some(folder) = &args.on_gpus {
        return Err(program::on_gpus(args, folder));
    }
    let out = Destination::if_given(&args.output, Kind::Schedule, &[args.script()])?;
    let gate = args.baseline.open(&[args.script()])?;
    let pictures = args.pictures.destinations(&[args.script()], [("--out", &out), gate.output()])?;
    let judged = match args.subject() {
        Subject::Program => program::run(args, &gate)?,
        Subject::Script => match recorder::run(args)? {
            Ok(recorded) => Ok(judge(args, &gate, recorded)?),
            Err(unavailable) => Err(unavailable),
        },
    };
    let Judged { recorded, text, report } = match judged {
        Ok(judged) => judged,
        Err(unavailable) => return Ok(report::unavailable(args, &unavailable, output)),
    };
    if let Some(out) = out {
        out.write(&text)?;
    }
    report::print(args, &recorded, (&text, report), (&pictures, &gate), output)
}

struct Recorded {
    recording: Recording,
    /// Of PyTorch, or for a program of NCCL.
    version: String,
}

/// A recording, the schedule that decides its verdict, and the report on that.
struct Judged {
    recorded: Recorded,
    text: String,
    report: Report,
}

fn judge(args: &Args, gate: &Gate, recorded: Recorded) -> Result<Judged, Error> {
    let check = |calls: &str, is_cut_short| check(args, gate, &recorded, calls, is_cut_short);
    let (text, report) = decide(&recorded.recording, args.subject(), check)?;
    Ok(Judged { recorded, text, report })
}

fn is_fault(report: &Report) -> bool {
    !matches!(report.verdict(), Verdict::Safe | Verdict::Inconclusive)
}

/// Which of a recording's schedules gives its verdict, with the report on that. `check` is told whether
/// the calls are cut short.
fn decide(
    recording: &Recording,
    subject: Subject,
    check: impl Fn(&str, bool) -> Result<(String, Report), Error>,
) -> Result<(String, Report), Error> {
    // Ranks that were cut short leave calls without counterparts. Those prove no hang, but they can
    // still mismatch or race.
    let whole = match recording.whole.as_deref().map(|calls| check(calls, true)).transpose()? {
        Some(invalid) if invalid.1.verdict() == Verdict::Invalid => return Ok(invalid),
        whole => whole,
    };
    let mut judged = check(&recording.schedule, false)?;
    judged.1.accepted.extend(whole.iter().flat_map(|(_, report)| report.accepted.clone()));
    // A program's rank can be stuck in no call of its own, as when its thread is held on another device. What it
    // lacks is then what the others wait for.
    let is_over =
        recording.endings.iter().all(|ending| matches!(ending.state, State::Finished | State::Stuck));
    match (whole, &recording.with_exits) {
        (Some(whole), _) if subject == Subject::Program && is_over && !is_fault(&judged.1) => Ok(whole),
        (_, Some(calls)) if judged.1.verdict() == Verdict::Safe => check(calls, false),
        _ => Ok(judged),
    }
}

fn check(
    args: &Args,
    gate: &Gate,
    recorded: &Recorded,
    calls: &str,
    is_cut_short: bool,
) -> Result<(String, Report), Error> {
    let text = report::heading(args, recorded) + calls;
    let name = args.output.as_ref().map_or("<recording>".into(), |path| path.display().to_string());
    let options = CheckOptions {
        assumed: args.assume.iter().copied().collect(),
        buffer_limit_bytes: args.buffer_limit,
        ..CheckOptions::new()
    };
    let report = gate.check(&Schedule::read(&name, &text)?, &options, is_cut_short)?;
    Ok((text, report))
}
