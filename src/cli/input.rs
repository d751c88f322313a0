//! The arguments that say which schedule a command is about.

use std::path::Path;

use crate::{Error, Schedule};

pub(super) const FILE_HELP: &str = "A schedule, as text or JSON; `-` is standard input";

#[derive(clap::Args)]
#[group(id = "overrides")]
pub(super) struct Overrides {
    /// Override the file's `ranks`
    #[arg(long, value_name = "N")]
    ranks: Option<u32>,
    /// Override a top-level `let`; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    set: Vec<(String, String)>,
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write NAME=VALUE, such as n=4096")?;
    Ok((name.trim().to_owned(), value.to_owned()))
}

impl Overrides {
    pub fn load(&self, path: &Path) -> Result<Schedule, Error> {
        let (name, text) = super::files::read(path)?;
        let mut schedule = Schedule::read(&name, &text)?;
        if let Some(ranks) = self.ranks {
            schedule.set_ranks(ranks);
        }
        for (name, value) in &self.set {
            schedule.set(name, value)?;
        }
        Ok(schedule)
    }
}
