//! `collcheck check`

use std::path::{Path, PathBuf};

use collcheck_sim::Problem;

use super::input::{FILE_HELP, Overrides};
use super::{Format, Output, Status, favour_parser, files, parse_bytes};
use crate::render::{self, Style};
use crate::{CheckOptions, Error, Favour, Verdict};

#[derive(clap::Args)]
pub(super) struct Args {
    #[arg(help = FILE_HELP)]
    file: PathBuf,
    #[command(flatten)]
    overrides: Overrides,
    /// Take these favours as granted, beside those that the file assumes
    #[arg(long, value_name = "FAVOUR,...", value_delimiter = ',', value_parser = favour_parser())]
    assume: Vec<Favour>,
    /// Disregard the file's `assume` statements
    #[arg(long)]
    ignore_assumptions: bool,
    /// The largest message that can be buffered [default: the file's, or 256MiB]
    #[arg(long, value_name = "BYTES", value_parser = parse_bytes)]
    buffer_limit: Option<u64>,
    /// The steps that each search may take [default: 20 million, and more for a large schedule]
    #[arg(long, value_name = "STEPS")]
    budget: Option<u64>,
    /// Save the hang for `run --witness`; a second one goes to FILE with `.2` before its extension
    #[arg(long, value_name = "FILE")]
    witness: Option<PathBuf>,
}

pub(super) fn run(args: &Args, output: &mut Output) -> Result<Status, Error> {
    let options = CheckOptions {
        assumed: args.assume.iter().copied().collect(),
        ignore_assumptions: args.ignore_assumptions,
        buffer_limit_bytes: args.buffer_limit,
        budget: args.budget,
    };
    let report = args.overrides.load(&args.file)?.check_with(&options)?;
    let mut saved = String::new();
    if let Some(first) = &args.witness {
        for (k, witness) in report.witnesses().iter().enumerate() {
            let path = numbered(first, k);
            if path.canonicalize().is_ok_and(|path| args.file.canonicalize().is_ok_and(|file| file == path)) {
                return Err(crate::error::plain(Problem::new(format!(
                    "the witness would overwrite the schedule {}",
                    path.display()
                ))));
            }
            files::write(&path, &witness.to_json())?;
            let name = path.to_string_lossy();
            let word = shlex::try_quote(&name).unwrap_or(name.clone());
            saved += &format!("  replay with: collcheck run --witness={word}\n");
        }
    }
    match output.format {
        Format::Text => output.text(&(render::text::report(&report, Style::Coloured) + &saved)),
        Format::Json => output.json(&render::json::report(&report)),
    }
    Ok(match report.verdict() {
        Verdict::Safe => Status::AllWell,
        Verdict::Inconclusive => Status::NoAnswer,
        _ => Status::Found,
    })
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
