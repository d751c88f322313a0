//! The command line: one file a command. It is public only so that `main` can reach it.

mod baseline;
mod batch;
mod check;
mod check_flags;
mod completions;
mod diagnose;
mod diff;
mod doctor;
mod equiv;
mod expand;
mod explain;
mod fix;
mod generate;
mod help;
mod import;
mod input;
mod nccl_worker;
mod pictures;
mod print;
mod progress;
mod recipe;
mod record;
mod repeat;
mod reproduce;
mod run;
mod shortage;
mod shrink;
mod sweep;
mod wheel;

use std::io::{self, BufWriter, IsTerminal, Write};
use std::process::ExitCode;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::error::ErrorKind;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum};
use collcheck_sim::syntax::json;
use serde::Serialize;

use crate::render::{self, Style};
use crate::{Error, Favour, files};
use progress::Progress;

/// Finds hangs and data corruption in NCCL schedules, without a GPU.
#[derive(Parser)]
#[command(
    version,
    max_term_width = 100,
    after_help = "\
Exit status: 0 all is well; 1 something was found; 2 bad input or usage; 3 no answer.

Examples:
  collcheck check job.sched --html hang.html
  collcheck explain may-hang
  collcheck help check"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// The form of standard output; `sarif` is for the findings of a check
    #[arg(long, global = true, value_enum, default_value = "text")]
    format: Form,
}

#[derive(Subcommand)]
enum Command {
    /// Decide whether a schedule can hang, and explain why
    Check(check::Args),
    /// Repair a schedule until it is safe, and show the difference
    Fix(fix::Args),
    /// Make a schedule's finding happen on real NCCL, with no GPU
    Reproduce(reproduce::Args),
    /// Simulate one run, with values
    Run(run::Args),
    /// Decide whether a rewrite leaves the same contents, for all inputs
    Equiv(equiv::Args),
    /// Run a PyTorch script or an NCCL program on CPUs, and check what it would ask of NCCL
    Record(record::Args),
    /// Print a random schedule, or report what many cover
    Gen(generate::Args),
    /// Cut a schedule down to the few calls that show its fault
    Shrink(shrink::Args),
    /// Run schedules on real NCCL, with or without a GPU, or on Gloo, and compare with the simulator
    Diff(Box<diff::Args>),
    /// Name the root cause of a real job's hang, from its output, its Flight Recorder dumps or NCCL's logs
    Diagnose(diagnose::Args),
    /// Turn a job's dumps or logs, or a pipeline's CSV, into a schedule
    Import(import::Args),
    /// Show what each rank really calls
    Expand(expand::Args),
    /// Print a schedule in canonical text, or with `--format json` in its JSON form
    Print(print::Args),
    /// Say what the backends of `diff` have here, and what they lack
    Doctor(doctor::Args),
    /// Say what a verdict, a kind of finding or a favour means, with an example
    Explain(explain::Args),
    /// Print a script that completes commands and flags in your shell
    Completions(completions::Args),
    /// Print the JSON Schema of the JSON form
    Schema,
    /// Be one rank of `diff` on NCCL
    #[command(hide = true)]
    NcclWorker(nccl_worker::Args),
}

impl Command {
    /// What to show during long work, for the commands that do not show their own progress.
    fn doing(&self) -> Option<&'static str> {
        Some(match self {
            Self::Fix(_) => "repairing",
            Self::Run(_) => "running",
            Self::Gen(_) => "generating",
            Self::Expand(_) => "expanding",
            Self::Equiv(_) => "comparing",
            _ => return None,
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Form {
    Text,
    Json,
    Sarif,
}

/// The forms that every command has.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Format {
    Text,
    Json,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Status {
    AllWell = 0,
    Found = 1,
    BadInput = 2,
    NoAnswer = 3,
}

/// Standard output. A failure to write is kept until the end, so that the status is still known.
struct Output {
    format: Format,
    /// SARIF takes the place of `format`.
    sarif: bool,
    result: io::Result<()>,
    /// Shown until the first output.
    busy: Option<Progress>,
}

impl Output {
    /// Text may hold colours, which are dropped unless a terminal shows them.
    fn text(&mut self, text: &str) {
        self.busy = None;
        if self.result.is_ok() {
            self.result = anstream::stdout().write_all(text.as_bytes());
        }
    }

    fn stream(&mut self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) {
        self.busy = None;
        if self.result.is_ok() {
            let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
            self.result = write(&mut out).and_then(|()| out.flush());
        }
    }

    fn json(&mut self, value: &impl Serialize) {
        self.stream(|out| {
            serde_json::to_writer(&mut *out, value)?;
            writeln!(out)
        });
    }

    fn sarif(&mut self, cases: &[render::batch::Case]) {
        let rules = explain::all().map(|topic| (topic.name, topic.summary, topic.text));
        self.json(&render::sarif::log(cases, rules));
    }
}

/// Takes the name of one of `all`.
fn one_of<T: Copy + Send + Sync + 'static>(
    all: &[T],
    name: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> + use<T> {
    let all = all.to_vec();
    PossibleValuesParser::new(all.iter().map(|&value| name(value))).map(move |text| {
        all.iter().copied().find(|&value| name(value) == text).expect("one of the possible values")
    })
}

fn favour_parser() -> impl TypedValueParser<Value = Favour> {
    one_of(Favour::ALL, Favour::name)
}

fn parse_bytes(text: &str) -> Result<u64, String> {
    parse_size::parse_size(text).map_err(|_| "write a size in bytes, such as 4096, 64KiB or 1GiB".to_owned())
}

fn complain(error: &Error) {
    // With standard error gone too, the status is all that is left to say it.
    _ = anstream::stderr().write_all(render::text::error(error, Style::Coloured).as_bytes());
}

fn command() -> clap::Command {
    Cli::command().mut_subcommands(help::with_examples)
}

/// Ends the process on bad usage, or after `--help`.
fn parse() -> Cli {
    let cli = Cli::from_arg_matches(&command().get_matches()).unwrap_or_else(|error| error.exit());
    if cli.format == Form::Sarif && !matches!(cli.command, Command::Check(_) | Command::Record(_)) {
        command()
            .error(
                ErrorKind::InvalidValue,
                "`--format sarif` is for `check` and `record`; use `text` or `json`",
            )
            .exit();
    }
    cli
}

fn run(command: &Command, output: &mut Output) -> Result<Status, Error> {
    if !matches!(
        command,
        Command::Record(_)
            | Command::Diff(_)
            | Command::Reproduce(_)
            | Command::Doctor(_)
            | Command::NcclWorker(_)
    ) {
        shortage::watch()?;
    }
    match command {
        Command::Check(args) => check::run(args, output),
        Command::Fix(args) => fix::run(args, output),
        Command::Reproduce(args) => reproduce::run(args, output),
        Command::Run(args) => run::run(args, output),
        Command::Equiv(args) => equiv::run(args, output),
        Command::Record(args) => record::run(args, output),
        Command::Gen(args) => generate::run(args, output),
        Command::Shrink(args) => shrink::run(args, output),
        Command::Diff(args) => diff::run(args, output),
        Command::Diagnose(args) => diagnose::run(args, output),
        Command::Import(args) => import::run(args, output),
        Command::Expand(args) => expand::run(args, output),
        Command::Print(args) => print::run(args, output),
        Command::Doctor(args) => doctor::run(args, output),
        Command::Explain(args) => Ok(explain::run(args, output)),
        Command::Completions(args) => Ok(completions::run(args, output)),
        Command::NcclWorker(args) => nccl_worker::run(args),
        Command::Schema => {
            output.text(&json::schema());
            Ok(Status::AllWell)
        }
    }
}

/// Runs the command in the process's arguments.
pub fn main() -> ExitCode {
    let cli = parse();
    let is_typing = io::stdin().is_terminal() && std::env::args_os().any(|arg| arg == "-");
    let mut output = Output {
        format: if cli.format == Form::Json { Format::Json } else { Format::Text },
        sarif: cli.format == Form::Sarif,
        result: Ok(()),
        busy: cli.command.doing().filter(|_| !is_typing).map(Progress::spinner),
    };
    shortage::guard(output.format);
    let outcome = run(&cli.command, &mut output);
    output.busy = None;
    let mut status = outcome.unwrap_or_else(|error| {
        complain(&error);
        if output.format == Format::Json {
            output.json(&render::json::error(&error));
        }
        if error.is_shortage() { Status::NoAnswer } else { Status::BadInput }
    });
    // A reader that closes the pipe has seen all it wanted.
    if let Some(cause) = output.result.err().filter(|cause| cause.kind() != io::ErrorKind::BrokenPipe) {
        complain(&files::failure("write", "the output", &cause));
        status = Status::BadInput;
    }
    ExitCode::from(status as u8)
}
