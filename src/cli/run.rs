//! `collcheck run`

use std::path::PathBuf;

use collcheck_sim::Problem;

use super::input::{FILE_HELP, Overrides};
use super::{Format, Output, Status, favour_parser, files, parse_bytes};
use crate::files::{Destination, Kind};
use crate::render::{self, Style};
use crate::{Error, Favour, RunOptions, Witness};

#[derive(clap::Args)]
#[command(mut_group("overrides", |group| group.requires("file")))]
pub(super) struct Args {
    #[arg(help = FILE_HELP, required_unless_present = "witness")]
    file: Option<PathBuf>,
    #[command(flatten)]
    overrides: Overrides,
    /// Picks the interleaving
    #[arg(long, value_name = "S", default_value_t = 0)]
    seed: u64,
    /// Picks the contents of buffers that are given none
    #[arg(long, value_name = "S", default_value_t = 0)]
    data_seed: u64,
    /// Run without these favours
    #[arg(long, value_name = "FAVOUR,...", value_delimiter = ',', value_parser = favour_parser())]
    withhold: Vec<Favour>,
    /// The largest message that is buffered [default: the file's, or 256MiB]
    #[arg(long, value_name = "BYTES", value_parser = parse_bytes)]
    buffer_limit: Option<u64>,
    /// Run without `concurrency`, on devices that start up to N kernels in a seeded order
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    slots: Option<u32>,
    /// Run N seeds from `--seed` on, without values, and report how many get stuck
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=100_000_000))]
    #[arg(conflicts_with_all = ["witness", "buffers", "trace"])]
    repeat: Option<u64>,
    /// Replay a hang that `check --witness` saved; it holds its schedule, so FILE is optional
    #[arg(long, value_name = "FILE", conflicts_with_all = ["withhold", "buffer_limit", "slots"])]
    witness: Option<PathBuf>,
    /// Show only these buffers
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    buffers: Vec<String>,
    /// Find out only whether the run finishes
    #[arg(long, conflicts_with = "buffers")]
    no_values: bool,
    /// The most that all ranks' buffers may take together [default: 1GiB]
    #[arg(long, value_name = "BYTES", value_parser = parse_bytes)]
    memory_limit: Option<u64>,
    /// Save the run for ui.perfetto.dev, in Chrome's trace format
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
}

pub(super) fn run(args: &Args, output: &mut Output) -> Result<Status, Error> {
    let inputs: Vec<_> = args.file.iter().chain(&args.witness).collect();
    let trace_file = Destination::if_given(&args.trace, Kind::Trace, &inputs)?;
    let read_witness =
        |path: &PathBuf| files::read(path).and_then(|(name, text)| Witness::read(&name, &text));
    let witness = args.witness.as_ref().map(read_witness).transpose()?;
    let schedule = match (&args.file, &witness) {
        (Some(file), _) => args.overrides.load(file)?,
        (None, Some(witness)) => witness.schedule()?,
        (None, None) => unreachable!("clap requires one of the two"),
    };
    let options = RunOptions {
        seed: args.seed,
        data_seed: args.data_seed,
        values: !args.no_values,
        withheld: args.withhold.iter().copied().chain(args.slots.map(|_| Favour::Concurrency)).collect(),
        slots: args.slots,
        buffer_limit_bytes: args.buffer_limit,
        memory_limit_bytes: args.memory_limit.unwrap_or(RunOptions::new().memory_limit_bytes),
        trace: args.trace.is_some(),
    };
    if let Some(runs) = args.repeat {
        return super::repeat::run(&schedule, options, runs, output);
    }
    let run = schedule.simulate(&options, witness.as_ref())?;

    let mut buffers = run.all_buffers();
    if let Some(unknown) = args.buffers.iter().find(|name| run.buffer_id(name).is_none()) {
        let known: Vec<_> = run.buffers.iter().map(|decl| decl.name.as_str()).collect();
        let problem = Problem::new(format!("there is no buffer `{unknown}`"))
            .help(format!("the buffers are [{}]", known.join(", ")));
        return Err(schedule.error(*problem));
    }
    buffers
        .retain(|buffer| args.buffers.is_empty() || args.buffers.contains(&run.buffers[buffer.index()].name));
    if let (Some(file), Some(trace)) = (trace_file, &run.simulation.trace) {
        file.write(&render::perfetto::trace(trace))?;
    }
    match output.format {
        Format::Text => output.text(&render::run::text(&run, &buffers, Style::Coloured)),
        Format::Json => output.json(&render::json::run(&run, &buffers)),
    }
    Ok(if run.finished() { Status::AllWell } else { Status::Found })
}
