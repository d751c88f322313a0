//! The command line: one file a command. It is public only so that `main` can reach it.

mod check;
mod diff;
mod doctor;
mod expand;
mod files;
mod generate;
mod input;
mod nccl_worker;
mod print;
mod run;
mod shrink;

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Parser, Subcommand, ValueEnum};
use collcheck_sim::syntax::json;
use serde::Serialize;

use crate::render::{self, Style};
use crate::{Error, Favour};

/// Finds hangs and data corruption in NCCL schedules, without a GPU.
#[derive(Parser)]
#[command(
    version,
    max_term_width = 100,
    after_help = "\
Exit status: 0 all is well; 1 something was found; 2 bad input or usage; 3 no answer.

Example:
  collcheck check examples/crossed-communicators.sched"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// The form of standard output
    #[arg(long, global = true, value_enum, default_value = "text")]
    format: Format,
}

#[derive(Subcommand)]
enum Command {
    /// Decide whether a schedule can hang, and explain why
    Check(check::Args),
    /// Simulate one run, with values
    Run(run::Args),
    /// Print a random schedule, or report what many cover
    Gen(generate::Args),
    /// Cut a schedule down to the few calls that show its fault
    Shrink(shrink::Args),
    /// Run schedules on real NCCL or Gloo, and compare with the simulator
    Diff(Box<diff::Args>),
    /// Show what each rank really calls
    Expand(expand::Args),
    /// Print a schedule in canonical text, or with `--format json` in its JSON form
    Print(print::Args),
    /// Say what the backends of `diff` have here, and what they lack
    Doctor(doctor::Args),
    /// Print the JSON Schema of the JSON form
    Schema,
    /// Be one rank of `diff --backend nccl`
    #[command(hide = true)]
    NcclWorker(nccl_worker::Args),
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(Clone, Copy)]
enum Status {
    AllWell = 0,
    Found = 1,
    BadInput = 2,
    NoAnswer = 3,
}

/// Standard output. A failure to write is kept until the end, so that the status is still known.
struct Output {
    format: Format,
    result: io::Result<()>,
}

impl Output {
    /// Text may hold colours, which are dropped unless a terminal shows them.
    fn text(&mut self, text: &str) {
        self.result = anstream::stdout().write_all(text.as_bytes());
    }

    fn stream(&mut self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) {
        let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
        self.result = write(&mut out).and_then(|()| out.flush());
    }

    fn json(&mut self, value: &impl Serialize) {
        self.stream(|out| {
            serde_json::to_writer(&mut *out, value)?;
            writeln!(out)
        });
    }
}

fn favour_parser() -> impl TypedValueParser<Value = Favour> {
    let names = PossibleValuesParser::new(Favour::ALL.iter().map(|favour| favour.name()));
    names.map(|name| Favour::from_name(&name).expect("one of the possible values"))
}

fn parse_bytes(text: &str) -> Result<u64, String> {
    parse_size::parse_size(text).map_err(|_| "write a size in bytes, such as 4096, 64KiB or 1GiB".to_owned())
}

fn complain(error: &Error) {
    // With standard error gone too, the status is all that is left to say it.
    _ = anstream::stderr().write_all(render::text::error(error, Style::Coloured).as_bytes());
}

/// Runs the command in the process's arguments.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let mut output = Output { format: cli.format, result: Ok(()) };
    let outcome = match &cli.command {
        Command::Check(args) => check::run(args, &mut output),
        Command::Run(args) => run::run(args, &mut output),
        Command::Gen(args) => generate::run(args, &mut output),
        Command::Shrink(args) => shrink::run(args, &mut output),
        Command::Diff(args) => diff::run(args, &mut output),
        Command::Expand(args) => expand::run(args, &mut output),
        Command::Print(args) => print::run(args, &mut output),
        Command::Doctor(args) => doctor::run(args, &mut output),
        Command::NcclWorker(args) => nccl_worker::run(args),
        Command::Schema => {
            output.text(&json::schema());
            Ok(Status::AllWell)
        }
    };
    let mut status = outcome.unwrap_or_else(|error| {
        complain(&error);
        if output.format == Format::Json {
            output.json(&render::json::error(&error));
        }
        Status::BadInput
    });
    // A reader that closes the pipe has seen all it wanted.
    if let Some(cause) = output.result.err().filter(|cause| cause.kind() != io::ErrorKind::BrokenPipe) {
        complain(&files::failure("write", "the output", &cause));
        status = Status::BadInput;
    }
    ExitCode::from(status as u8)
}
