//! The schedules of a campaign: the user's files, then random ones.

use collcheck_verify::diff::{Backend, Subject};
use collcheck_verify::generate::{Coverage, Generated, Mix, generate};

use super::Args;
use crate::cli::files;
use crate::{Error, Schedule};

pub(super) struct Case {
    /// The file, or such as "seed 7".
    pub name: String,
    /// For the name of a saved disagreement.
    pub stem: String,
    pub seed: Option<u64>,
    pub subject: Subject,
    generated: Option<Generated>,
}

pub(super) struct Cases {
    /// Those that have not had their turn.
    files: Vec<Option<Case>>,
    /// This shard's, among the files and then the seeds.
    numbers: Box<dyn Iterator<Item = u64>>,
    total: u64,
    first_seed: u64,
    backend: Backend,
    mix: Mix,
    coverage: Option<Coverage>,
}

impl Case {
    pub fn read(name: &str, stem: &str, text: &str) -> Result<Self, Error> {
        let schedule = Schedule::read(name, text)?;
        let subject =
            Subject::parse(schedule.document.source.text()).map_err(|problem| schedule.error(*problem))?;
        Ok(Self { name: name.to_owned(), stem: stem.to_owned(), seed: None, subject, generated: None })
    }

    pub fn random(seed: u64, backend: Backend, mix: &Mix) -> Self {
        let generated = generate(seed, &backend.narrow(mix, seed));
        let subject = Subject::parse(&generated.ast.to_string()).expect("a generated schedule is good input");
        let (name, stem) = (format!("seed {seed}"), format!("seed-{seed}"));
        Self { name, stem, seed: Some(seed), subject, generated: Some(generated) }
    }
}

impl Cases {
    /// Reads all files at once, so that a bad one is not found an hour in.
    pub fn new(args: &Args, backend: Backend, mix: Mix) -> Result<Self, Error> {
        let read = |path: &std::path::PathBuf| {
            let (name, text) = files::read(path)?;
            let stem = path.file_stem().unwrap_or_default().to_string_lossy();
            Case::read(&name, if stem == "-" { "stdin" } else { &stem }, &text).map(Some)
        };
        let files: Vec<_> = args.files.iter().map(read).collect::<Result<_, _>>()?;
        let all = args.count().saturating_add(files.len() as u64);
        Ok(Self {
            files,
            numbers: Box::new(args.shard.of(all)),
            total: args.shard.size(all),
            first_seed: args.seed.unwrap_or(0),
            backend,
            mix,
            coverage: None,
        })
    }

    pub fn total(&self) -> u64 {
        self.total
    }

    /// Counts what a random schedule had in it.
    pub fn cover(&mut self, case: &Case) {
        if let Some(generated) = &case.generated {
            self.coverage.get_or_insert_with(|| Coverage::new(&self.mix)).add(generated);
        }
    }

    pub fn into_coverage(self) -> Option<Coverage> {
        self.coverage
    }
}

impl Iterator for Cases {
    type Item = Case;

    fn next(&mut self) -> Option<Case> {
        let number = self.numbers.next()?;
        match number.checked_sub(self.files.len() as u64) {
            None => self.files[number as usize].take(),
            Some(offset) => Some(Case::random(self.first_seed.wrapping_add(offset), self.backend, &self.mix)),
        }
    }
}
