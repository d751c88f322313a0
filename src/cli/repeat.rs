//! `collcheck run --repeat`: many seeds, and how often they got stuck.

use collcheck_sim::text::count;
use collcheck_verify::Ending;
use serde_json::json;

use super::{Format, Output, Status};
use crate::render::{self, Style};
use crate::{Error, RunOptions, Schedule};

const MOST_SEEDS: usize = 10;

/// The first stuck run is shown in full, or else the first run.
pub(super) fn run(
    schedule: &Schedule,
    options: RunOptions,
    runs: u64,
    output: &mut Output,
) -> Result<Status, Error> {
    let options = options.without_values();
    let seeds = (0..runs).map(|k| options.seed.wrapping_add(k));
    let stuck = schedule.stuck_seeds(&options, seeds)?;
    let shown = schedule.run_with(&options.clone().seed(stuck.first().copied().unwrap_or(options.seed)))?;
    let runs = if shown.simulation.ending == Ending::Refused { 0 } else { runs };
    let first_seeds: Vec<_> = stuck.iter().take(MOST_SEEDS).map(u64::to_string).collect();
    match output.format {
        Format::Json => {
            let mut object = json!(render::json::run(&shown, &[]));
            object["runs"] = runs.into();
            object["stuck_runs"] = stuck.len().into();
            object["stuck_seeds"] = first_seeds.into();
            output.json(&object);
        }
        Format::Text => {
            let summary = match stuck.len() {
                _ if runs == 0 => String::new(),
                0 => format!(
                    "none of {} got stuck; only `collcheck check` covers every order\n",
                    count(runs, "run")
                ),
                many => format!(
                    "{many} of {} got stuck ({:.1}%); replay one with `--seed` {}{}\n",
                    count(runs, "run"),
                    100.0 * many as f64 / runs as f64,
                    first_seeds.join(", "),
                    if many > MOST_SEEDS { ", ..." } else { "" }
                ),
            };
            output.text(&(render::run::text(&shown, &[], Style::Coloured) + &summary));
        }
    }
    Ok(if shown.finished() { Status::AllWell } else { Status::Found })
}
