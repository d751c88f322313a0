//! A schedule, and the way from it to a report or a run.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use collcheck_sim::expand::Outline;
use collcheck_sim::program::Program;
use collcheck_sim::progress::BufferLimit;
use collcheck_sim::run::Memory;
use collcheck_sim::syntax::{self, Ast, json};
use collcheck_sim::text::printable;
use collcheck_sim::text::{bytes, count};
use collcheck_sim::{Favour, Favours, Problem, Source, WorldRank, expand};
use collcheck_verify::picture::Trace;
use collcheck_verify::{RunSettings, Settings};

use crate::options::SlotLimit;
use crate::render::Document;
use crate::{CheckOptions, Error, Report, Run, RunOptions, Verdict, Witness, files, memory, stray};

const UNNAMED: &str = "<schedule>";

/// One program that every rank runs.
///
/// It displays as its canonical text. Two schedules are equal if that is.
#[derive(Clone)]
pub struct Schedule {
    pub(crate) ast: Arc<Ast>,
    pub(crate) document: Arc<Document>,
}

impl Schedule {
    /// Reads the text of a `.sched` file.
    pub fn parse(text: &str) -> Result<Self, Error> {
        Self::from_document(Document::new(UNNAMED, text))
    }

    /// Reads the JSON form. Reports then point into the canonical text.
    pub fn from_json(text: &str) -> Result<Self, Error> {
        Self::from_json_document(&Document::new(UNNAMED, text))
    }

    /// Reads a file in either form. Reports name it, and `-` is standard input.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let explained = |error, text: &str| stray::recognise(path, text).unwrap_or(error);
        let (name, text) = files::read(path).map_err(|error| explained(error, ""))?;
        Self::read(&name, &text).map_err(|error| explained(error, &text))
    }

    /// Reads either form. Reports call it `name`.
    pub(crate) fn read(name: &str, text: &str) -> Result<Self, Error> {
        let document = Document::new(name, text);
        match document.source.text().trim_start().starts_with(['{', '[']) {
            true => Self::from_json_document(&document),
            false => Self::from_document(document),
        }
    }

    fn from_document(document: Arc<Document>) -> Result<Self, Error> {
        memory::afford_text(document.source.text()).map_err(|problem| Error::new(&document, *problem))?;
        match syntax::parse(document.source.text()) {
            Ok(ast) => Ok(Self { ast: Arc::new(ast), document }),
            Err(problems) => Err(Error { problems, document: Some(document) }),
        }
    }

    fn from_json_document(document: &Arc<Document>) -> Result<Self, Error> {
        let ast =
            memory::afford_text(document.source.text()).and_then(|()| json::from_json(&document.source));
        let ast = ast.map_err(|problem| Error::new(document, *problem))?;
        let (name, source) = (document.name.clone(), Source::new(&ast.to_string()));
        Self::from_document(Arc::new(Document { name, source, is_converted: true }))
    }

    /// The versioned JSON form.
    pub fn to_json(&self) -> String {
        json::to_json(&self.ast)
    }

    /// Overrides `ranks`. A recording or an import has the calls of its own ranks alone, so with
    /// another number, checking or running it is an error.
    pub fn set_ranks(&mut self, ranks: u32) {
        expand::set_ranks(Arc::make_mut(&mut self.ast), ranks.into());
    }

    pub(crate) fn try_set_ranks(&mut self, ranks: u32) -> Result<(), Error> {
        self.set_ranks(ranks);
        expand::check_ranks(&self.ast, ranks.into()).map_err(|problem| self.error(*problem))
    }

    /// Overrides the top-level `let name` with a constant expression, such as `4096` or `[1, 2]`.
    pub fn set(&mut self, name: &str, value: impl fmt::Display) -> Result<(), Error> {
        expand::set_variable(Arc::make_mut(&mut self.ast), name, &value.to_string())
            .map_err(|problem| self.error(*problem))
    }

    pub(crate) fn has_variable(&self, wanted: &str) -> bool {
        (self.ast.body.iter())
            .any(|stmt| matches!(&stmt.node, syntax::Stmt::Let { name, .. } if name.as_str() == wanted))
    }

    pub(crate) fn error(&self, problem: Problem) -> Error {
        Error::new(&self.document, problem)
    }

    pub(crate) fn expand(&self) -> Result<Program, Error> {
        expand::expand_within(&self.ast, memory::afford_at_most).map_err(|problem| self.error(*problem))
    }

    /// Refuses a job that the memory cannot hold, with `more_bytes` beside. Returns the bytes
    /// that a search must keep within.
    pub(crate) fn afford(&self, program: &Program, more_bytes: u64) -> Result<Option<u64>, Error> {
        memory::afford_job(program, more_bytes).map_err(|problem| self.error(*problem))
    }

    /// Why a run that gets stuck nowhere says nothing of the job that the calls were taken from.
    fn gap(&self, program: &Program) -> Option<String> {
        let mut gaps = self.ast.gaps().map(printable);
        if let Some(first) = gaps.next() {
            let more = match gaps.count() as u64 {
                0 => String::new(),
                more => format!(" (and {})", count(more, "more gap")),
            };
            return Some(format!(
                "the calls that are here are safe, but they are not the whole job: {first}{more}"
            ));
        }
        let is_taken = self.ast.body.iter().any(|stmt| matches!(stmt.node, syntax::Stmt::MadeFrom { .. }));
        (is_taken && !program.communicates())
            .then(|| "no communication call was recorded, so nothing was checked".to_owned())
    }

    /// Decides whether the schedule can hang, and why.
    pub fn check(&self) -> Result<Report, Error> {
        self.check_with(&CheckOptions::new())
    }

    /// [`check`](Self::check) with settings.
    pub fn check_with(&self, options: &CheckOptions) -> Result<Report, Error> {
        let mut outline = Outline::default();
        loop {
            let mut program = match options.crash {
                Some(_) => self.expand()?,
                None => outline
                    .expand(&self.ast, memory::afford_at_most)
                    .map_err(|problem| self.error(*problem))?,
            };
            let report = self.judge(&mut program, options).map_err(|mut error| {
                let shortages = error.problems.iter_mut().filter(|problem| problem.is_shortage);
                shortages.for_each(|problem| *problem = *outline.explain(Box::new(problem.clone())));
                error
            })?;
            if report.judgement.doubted_exchanges.is_empty() {
                return Ok(report);
            }
            outline.apart.extend(&report.judgement.doubted_exchanges);
        }
    }

    pub(crate) fn judge(&self, program: &mut Program, options: &CheckOptions) -> Result<Report, Error> {
        let settings = self.settings(program, options)?;
        let (ast, source) = (&self.ast, &self.document.source);
        let refuse = |message: String| Err(self.error(*Problem::new(message)));
        let mut judgement = match (options.crash.map(WorldRank), options.slots == Some(SlotLimit::Fewest)) {
            (None, false) => collcheck_verify::check(ast, source, program, &settings),
            (None, true) if settings.assumed.contains(Favour::Concurrency) => {
                return refuse("slots are counted only without `concurrency`, which is assumed".to_owned());
            }
            (None, true) => collcheck_verify::check_with_fewest_slots(ast, source, program, &settings),
            (Some(_), true) => return refuse("to try a crash, give a number of slots".to_owned()),
            (Some(rank), _) if rank.index() >= program.world_size() => {
                return refuse(format!(
                    "there is no rank {rank} to crash in a world of {}",
                    program.world_size()
                ));
            }
            (Some(_), _) if !program.shared_threads.is_empty() => {
                return refuse(
                    "a crash ends one rank, and so cannot be tried with `shared_thread`".to_owned(),
                );
            }
            (Some(rank), _) => collcheck_verify::check_crashes(ast, source, program, &settings, rank),
        };
        if let (Verdict::Safe, Some(gap)) = (judgement.verdict, self.gap(program)) {
            (judgement.verdict, judgement.undecided) = (Verdict::Inconclusive, Some(gap));
            (judgement.assumptions, judgement.slots_needed) = (Vec::new(), None);
        }
        Ok(Report::new(self, program, settings, judgement))
    }

    pub(crate) fn settings(&self, program: &Program, options: &CheckOptions) -> Result<Settings, Error> {
        let spare_bytes = self.afford(program, 0)?;
        let stated = if options.ignore_assumptions { Favours::NONE } else { program.assumed };
        Ok(Settings {
            assumed: stated.iter().chain(options.assumed.iter()).collect(),
            buffer_limit: BufferLimit(options.buffer_limit_bytes.or(program.buffer_limit.0)),
            slots: match options.slots {
                Some(SlotLimit::Count(count)) => self.slots(Some(count))?,
                _ => None,
            },
            budget: options.budget,
            spare_bytes,
            known_races: options.known_races.clone(),
        })
    }

    fn slots(&self, count: Option<u32>) -> Result<Option<u32>, Error> {
        if count == Some(0) {
            Err(self.error(*Problem::new("a device needs at least 1 slot")))
        } else {
            Ok(count)
        }
    }

    /// Simulates one run with values.
    pub fn run(&self) -> Result<Run, Error> {
        self.run_with(&RunOptions::new())
    }

    /// [`run`](Self::run) with settings.
    pub fn run_with(&self, options: &RunOptions) -> Result<Run, Error> {
        self.simulate(options, None)
    }

    /// Runs into the hang that `witness` holds. It must be a witness of this schedule.
    pub fn replay(&self, witness: &Witness) -> Result<Run, Error> {
        self.simulate(&RunOptions::new(), Some(witness))
    }

    pub(crate) fn simulate(&self, options: &RunOptions, witness: Option<&Witness>) -> Result<Run, Error> {
        if let Some(witness) = witness {
            self.check_subject_of(witness)?;
        }
        let mut program = self.expand()?;
        if options.trace {
            Trace::check_size(&program).map_err(|problem| self.error(*problem))?;
        }
        let size_bytes = Memory::size_bytes(&program).map_err(|problem| self.error(*problem))?;
        let fits = size_bytes <= options.memory_limit_bytes;
        // A replay is about the hang, so it goes without values if it must.
        if options.values && !fits && witness.is_none() {
            let message = format!(
                "the buffers take {}, past the limit of {}",
                bytes(size_bytes),
                bytes(options.memory_limit_bytes)
            );
            return Err(self.error(
                *Problem::new(message).help("raise it with `--memory-limit`, or run with `--no-values`"),
            ));
        }
        self.afford(&program, if options.values && fits { size_bytes } else { 0 })?;
        let settings = RunSettings {
            data_seed: (options.values && fits).then_some(options.data_seed),
            witness: witness.map(|witness| &witness.0),
            ..self.run_settings(options, &program)?
        };
        let simulate =
            |program: &Program| collcheck_verify::simulate(&self.document.source, program, &settings);
        let simulation = match settings.witness {
            Some(witness) => witness.with_program(&mut program, simulate).flatten(),
            None => simulate(&program),
        };
        Ok(Run::new(
            self.document.clone(),
            program,
            options.seed,
            simulation.map_err(|problem| self.error(*problem))?,
        ))
    }

    fn run_settings(&self, options: &RunOptions, program: &Program) -> Result<RunSettings<'static>, Error> {
        Ok(RunSettings {
            seed: options.seed,
            data_seed: None,
            withheld: options.withheld,
            buffer_limit_bytes: options.buffer_limit_bytes.unwrap_or(program.buffer_limit.most_bytes()),
            slots: self.slots(options.slots)?,
            witness: None,
            trace: options.trace,
        })
    }

    /// Those of `seeds` whose runs get stuck.
    pub(crate) fn stuck_seeds(
        &self,
        options: &RunOptions,
        seeds: impl Iterator<Item = u64>,
    ) -> Result<Vec<u64>, Error> {
        let program = self.expand()?;
        self.afford(&program, 0)?;
        Ok(collcheck_verify::stuck_seeds(
            &self.document.source,
            &program,
            &self.run_settings(options, &program)?,
            seeds,
        ))
    }

    fn check_subject_of(&self, witness: &Witness) -> Result<(), Error> {
        let theirs = witness.schedule()?;
        if self.ast.has_same_program(&theirs.ast) {
            return Ok(());
        }
        let (ours, theirs) = (self.to_string(), theirs.to_string());
        let same = ours.lines().zip(theirs.lines()).take_while(|(a, b)| a == b).count();
        let line = |text: &str| {
            text.lines().nth(same).map_or("nothing more".to_owned(), |line| format!("`{}`", line.trim()))
        };
        let message = format!(
            "the witness is of another schedule: it has {} where this has {}",
            line(&theirs),
            line(&ours)
        );
        Err(self.error(
            *Problem::new(message).help(
                "give the same `--set` and `--ranks` as to `check`, or replay the witness without a file",
            ),
        ))
    }
}

impl PartialEq for Schedule {
    fn eq(&self, other: &Self) -> bool {
        self.ast == other.ast
    }
}

impl std::str::FromStr for Schedule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::parse(text)
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.ast.fmt(f)
    }
}

impl fmt::Debug for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{self}")
    }
}
