//! `collcheck reproduce`

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use collcheck_diff::reproduce::{Claim, MOST_RANKS, Reproducer, Reproduction};
use collcheck_diff::supervisor::{Deadlines, Library, Supervisor, Unavailable, WorkerSettings};
use collcheck_diff::trial::{Backend, Subject, TrialSettings};
use collcheck_sim::Problem;

use super::diff::{DEFAULT_MEMORY_BYTES, own_file, seconds};
use super::input::{FILE_HELP, Overrides};
use super::progress::Progress;
use super::{Format, Output, Status, check_flags::CheckFlags, files, parse_bytes, wheel};
use crate::error::plain;
use crate::files::{Destination, Kind};
use crate::{Error, Report, render};

#[derive(clap::Args)]
#[command(after_help = "\
Exit status: 0 the schedule is safe, and finished; 1 the finding happened; 2 bad input or usage;
3 it could not be shown.

Examples:
  collcheck reproduce job.sched --nccl-version 2.32.7
  collcheck reproduce job.sched --ranks 4 --log nccl.log
  collcheck reproduce job.sched --emit-c job.c")]
pub(super) struct Args {
    #[arg(help = FILE_HELP)]
    file: PathBuf,
    #[command(flatten)]
    overrides: Overrides,
    #[command(flatten)]
    flags: CheckFlags,
    /// Save NCCL's own log of the last run
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// Save the schedule as a plain NCCL program in C. This needs no NCCL, and is done first
    #[arg(long, value_name = "FILE")]
    emit_c: Option<PathBuf>,
    /// libnccl.so.2 or its folder [default: search, as `collcheck doctor` does]
    #[arg(long, value_name = "PATH")]
    nccl_library: Option<PathBuf>,
    /// Use this NCCL, such as 2.32.7, which pip downloads into your cache the first time
    #[arg(long, value_name = "V", value_parser = wheel::Version::parse, conflicts_with = "nccl_library")]
    nccl_version: Option<wheel::Version>,
    /// The Python that has pip, for `--nccl-version`
    #[arg(long, value_name = "PATH", default_value = "python3")]
    python: PathBuf,
    /// Make no run whose buffers take more, on all ranks together [default: 1GiB]
    #[arg(long, value_name = "BYTES", default_value_t = DEFAULT_MEMORY_BYTES, hide_default_value = true)]
    #[arg(value_parser = parse_bytes)]
    memory_limit: u64,
    /// How long workers may take to start, and to set up communicators
    #[arg(long, value_name = "SECONDS", default_value = "120", value_parser = seconds)]
    setup_deadline: Duration,
}

pub(super) fn run(args: &Args, output: &mut Output) -> Result<Status, Error> {
    let options = args.flags.options();
    if options.crash.is_some() {
        let problem =
            Problem::new("`reproduce` runs the calls as they are written, so it takes no `--crash`");
        return Err(plain(
            problem.help("write `crash` into the schedule, where `check --crash` finds a hang"),
        ));
    }
    let log = Destination::if_given(&args.log, Kind::Log, &[&args.file])?;
    let c_file = Destination::if_given(&args.emit_c, Kind::Program, &[&args.file])?;
    if log.as_ref().zip(c_file.as_ref()).is_some_and(|(log, c_file)| log.collides_with(c_file)) {
        return Err(plain(Problem::new("`--log` and `--emit-c` name the same file")));
    }
    let schedule = args.overrides.load(&args.file)?;
    let report = schedule.check_with(&options)?;
    let subject = Subject {
        program: schedule.expand()?,
        ast: Arc::unwrap_or_clone(schedule.ast.clone()),
        source: schedule.document.source.clone(),
    };
    if let Some(c_file) = &c_file {
        c_file.write(
            &render::c::program(&subject.program, &subject.source)
                .map_err(|problem| schedule.error(*problem))?,
        )?;
    }

    // They have no names, so none is left behind if the command is killed.
    let logs = (0..if log.is_some() { MOST_RANKS } else { 0 }).map(|_| tempfile::tempfile());
    let logs: Vec<_> =
        logs.collect::<Result<_, _>>().map_err(|cause| files::failure("make", "a temporary file", &cause))?;
    let busy = Progress::spinner("running NCCL");
    let ran = reproduce(args, &subject, &report, &logs);
    drop(busy);
    let (reproduction, library) = ran.unwrap_or_else(|unavailable| {
        (Reproduction { undecided: Some(unavailable.to_string()), ..Reproduction::default() }, None)
    });
    let log = log.filter(|_| reproduction.runs > 0);
    if let Some(log) = &log {
        log.write(&gather_logs(&logs))?;
    }

    let [log, c_file] = [&log, &c_file].map(|file| file.as_ref().map(Destination::path));
    let shown = render::reproduce::Shown {
        report: &report,
        reproduction: &reproduction,
        library: library.as_ref(),
        log,
        c_file,
    };
    match output.format {
        Format::Json => output.json(&shown.json()),
        Format::Text => output.text(&shown.text()),
    }
    Ok(match (reproduction.reproduced, &reproduction.undecided) {
        (true, _) => Status::Found,
        (false, None) => Status::AllWell,
        (false, Some(_)) => Status::NoAnswer,
    })
}

fn reproduce(
    args: &Args,
    subject: &Subject,
    report: &Report,
    logs: &[File],
) -> Result<(Reproduction, Option<Library>), Unavailable> {
    let nccl_library = match args.nccl_version {
        Some(version) => Some(version.library(&args.python, false)?),
        None => args.nccl_library.clone(),
    };
    let (backend, python) = (Backend::NcclCpu, args.python.clone());
    let workers = WorkerSettings {
        backend,
        exe: own_file()?,
        python,
        nccl_library,
        show_output: false,
        logs: logs.iter().map(path_of).collect(),
    };
    let mut supervisor =
        Supervisor::new(&workers, Deadlines { hang: args.setup_deadline, setup: args.setup_deadline }, None)?;
    let settings = TrialSettings {
        backend,
        data_seed: 0,
        large_bytes: 0,
        memory_limit_bytes: args.memory_limit,
        run_invalid: true,
    };
    let witnesses = report.witnesses().iter().map(|witness| &witness.0).collect();
    let claim = Claim { subject, settings: &report.settings, judgement: &report.judgement, witnesses };
    let before_run = &mut || logs.iter().for_each(|file| _ = file.set_len(0));
    let reproduction = Reproducer { supervisor: &mut supervisor, settings, before_run }.run(&claim)?;
    Ok((reproduction, supervisor.library().cloned()))
}

/// By which a worker can open it.
fn path_of(file: &File) -> PathBuf {
    format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()).into()
}

fn gather_logs(logs: &[File]) -> String {
    let texts = logs.iter().filter_map(|file| fs::read(path_of(file)).ok());
    texts.fold(render::reproduce::LOG_START.to_owned(), |all, text| all + &String::from_utf8_lossy(&text))
}
