//! The schedules of a campaign: the user's files, then random ones.

use collcheck_diff::trial::{Backend, Subject};
use collcheck_generate::Coverage;

use super::Args;
use crate::cli::input;
use crate::cli::recipe::{Made, Recipe};
use crate::{Error, Schedule};

pub(super) struct Case {
    /// The file, or such as "seed 7".
    pub name: String,
    /// For the name of a saved disagreement.
    pub stem: String,
    pub seed: Option<u64>,
    pub subject: Subject,
    made: Option<Made>,
}

pub(super) struct Cases {
    /// Those that have not had their turn.
    files: Vec<Option<Case>>,
    /// This shard's, among the files and then the seeds.
    numbers: Box<dyn Iterator<Item = u64>>,
    total: u64,
    first_seed: u64,
    backend: Backend,
    recipe: Recipe,
    coverage: Option<Coverage>,
}

impl Case {
    pub fn read(name: &str, stem: &str, text: &str) -> Result<Self, Error> {
        Self::new(name, stem, &Schedule::read(name, text)?)
    }

    /// A schedule that `--set` has changed is taken in its canonical text, so that it can be saved.
    fn new(name: &str, stem: &str, schedule: &Schedule) -> Result<Self, Error> {
        let written = schedule.document.source.text();
        let subject = match Schedule::parse(written).is_ok_and(|unchanged| unchanged == *schedule) {
            true => Subject::parse(written),
            false => schedule.expand().map(|_| Subject::parse(&schedule.to_string()))?,
        };
        let subject = subject.map_err(|problem| schedule.error(*problem))?;
        Ok(Self { name: name.to_owned(), stem: stem.to_owned(), seed: None, subject, made: None })
    }

    fn random(seed: u64, backend: Backend, recipe: &Recipe) -> Self {
        let made = recipe.make(seed, Some(backend));
        let subject = Subject::parse(&made.text()).expect("a generated schedule is good input");
        let (name, stem) = (format!("seed {seed}"), format!("seed-{seed}"));
        Self { name, stem, seed: Some(seed), subject, made: Some(made) }
    }
}

impl Cases {
    /// Reads all files at once, so that a bad one is not found an hour in.
    pub fn new(args: &Args, backend: Backend, recipe: Recipe) -> Result<Self, Error> {
        let schedules = input::load_all(&args.files, &Vec::from_iter(&args.set))?;
        let case = |(path, schedule): (&std::path::PathBuf, &Schedule)| match path.to_str() {
            Some("-") => Case::new("<stdin>", "stdin", schedule).map(Some),
            _ => {
                let stem = path.file_stem().unwrap_or_default().to_string_lossy();
                Case::new(&path.display().to_string(), &stem, schedule).map(Some)
            }
        };
        let files: Vec<_> = args.files.iter().zip(&schedules).map(case).collect::<Result<_, _>>()?;
        let all = args.count().saturating_add(files.len() as u64);
        Ok(Self {
            files,
            numbers: Box::new(args.shard.of(all)),
            total: args.shard.size(all),
            first_seed: args.seed.unwrap_or(0),
            backend,
            recipe,
            coverage: None,
        })
    }

    pub fn total(&self) -> u64 {
        self.total
    }

    /// Counts what a random schedule had in it.
    pub fn cover(&mut self, case: &Case) {
        if let Some(made) = &case.made {
            made.add_to(self.coverage.get_or_insert_with(|| self.recipe.coverage()));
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
            Some(offset) => {
                Some(Case::random(self.first_seed.wrapping_add(offset), self.backend, &self.recipe))
            }
        }
    }
}
