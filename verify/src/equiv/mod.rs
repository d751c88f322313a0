//! Whether two schedules leave the same contents, for all inputs.
//!
//! Each is run once with terms in place of values (`trace`), so the cost follows the calls and not
//! the elements. Reductions are kept in a normal form (`reduce`). Where the two results are not the
//! same term, `prove` tries harder, and then `refute` looks for inputs on which they differ. What
//! neither settles has no answer. Both schedules must be free of misuse, mismatches and races.

mod budget;
mod compare;
mod contrast;
mod coverage;
mod describe;
mod difference;
mod memory;
mod number;
mod prove;
mod reduce;
mod refute;
mod sample;
mod scale;
mod slices;
mod sums;
mod terms;
mod trace;
mod trend;

use collcheck_sim::machine::{ChoicePolicy, CommOrder, Conditions, Prefer};
use collcheck_sim::plan::Job;
use collcheck_sim::program::Program;
use collcheck_sim::{Favours, Problem, Source};

use crate::phrase::CallDescriber;
use crate::search::pass;
use budget::{Budget, Exhausted, MOST_HELD};
pub use coverage::Coverage;
pub use difference::{Contents, Difference, DifferenceKind};
use memory::Memory;
use prove::Prover;
use terms::Terms;
use trace::{Seen, Tracer};

/// Orders of threads that are tried in search of a run that finishes.
const MOST_ORDERS: u64 = 64;

#[derive(Clone, Debug, Default)]
pub struct Comparison {
    pub differences: Vec<Difference>,
    /// Ranges, on all ranks, that were left unexamined once there were enough differences.
    pub unexamined: u64,
    /// The first thing that was neither proved the same nor shown to differ.
    pub undecided: Option<String>,
    /// Whether floats are added or multiplied, and so may round differently.
    pub rounds: bool,
}

/// Why there is no comparison.
enum Stop {
    Bad(Box<Problem>),
    Exhausted(Exhausted),
    Unknown(String),
}

impl From<Box<Problem>> for Stop {
    fn from(problem: Box<Problem>) -> Self {
        Self::Bad(problem)
    }
}

impl From<Exhausted> for Stop {
    fn from(exhausted: Exhausted) -> Self {
        Self::Exhausted(exhausted)
    }
}

impl Exhausted {
    fn reason(self, budget: u64) -> String {
        match self {
            Self::Steps => {
                format!("it takes more than the budget of {budget} steps; raise it with `--budget`")
            }
            Self::Memory => {
                format!(
                    "the contents fall into more than the limit of {MOST_HELD} pieces and operands, or than the memory holds"
                )
            }
        }
    }
}

/// Compares `buffers`, which both must declare, on a world of one size. `is_same_text` says that
/// the two are one schedule. Bad input comes with the index of its schedule.
pub fn compare(
    schedules: [(&Source, &Program); 2],
    is_same_text: bool,
    buffers: &[String],
    budget: Option<u64>,
    spare_bytes: Option<u64>,
) -> Result<Comparison, (usize, Box<Problem>)> {
    if is_same_text {
        return Ok(Comparison::default());
    }
    let describers = schedules.map(|(source, program)| CallDescriber::new(program, source));
    let jobs = describers.map(|describer| Job::new(describer.program));
    let ops = |job: &Job<'_>| job.program.ranks().map(|rank| job.plan(rank).ops.len() as u64).sum::<u64>();
    let budget = budget.unwrap_or_else(|| {
        jobs.iter().fold(200_000_000, |sum, job| sum + 100 * (job.step_count() + ops(job)))
    });
    let mut terms = Terms::new(
        describers[0].program.world_size(),
        Budget::new(budget).within(spare_bytes.unwrap_or(u64::MAX)),
    );
    let (mut prover, mut seen) = (Prover::new(budget / 2), Seen::default());
    let mut memories = Vec::new();
    for (side, job) in jobs.into_iter().enumerate() {
        let undecided = match follow(&job, (&mut terms, &mut prover, &mut seen), memories.first()) {
            Ok(memory) => {
                memories.push(memory);
                continue;
            }
            Err(Stop::Bad(problem)) => return Err((side, problem)),
            Err(Stop::Exhausted(exhausted)) => exhausted.reason(budget),
            Err(Stop::Unknown(reason)) => reason,
        };
        return Ok(Comparison { undecided: Some(undecided), ..Comparison::default() });
    }
    let comparison =
        compare::buffers(terms, prover, describers, [&memories[0], &memories[1]], buffers, budget);
    Ok(Comparison { rounds: seen.rounds, ..comparison })
}

/// The contents after a run with every favour.
fn follow<'p>(
    job: &Job<'p>,
    shared: (&mut Terms, &mut Prover, &mut Seen),
    first: Option<&Memory<'p>>,
) -> Result<Memory<'p>, Stop> {
    let mut memory = Memory::new(shared.0, shared.1, job.program, first)?;
    let usual = Conditions { comm_order: CommOrder::Ignored, ..Conditions::new(Favours::NONE, u64::MAX) };
    // With threads, some orders may get stuck and others not.
    let seeded = (0..MOST_ORDERS).map(|seed| Conditions {
        choice_policy: ChoicePolicy::prefer(Prefer::Seeded(seed)),
        ..usual.clone()
    });
    let mut orders = std::iter::once(usual.clone()).chain(seeded);
    let conditions = orders.find(|order| !order.have_choices(job) || pass(job, order.clone()).is_finished());
    let tracer = Tracer::new(job, shared, &mut memory, first.is_some());
    match conditions.map_or(Ok(false), |conditions| tracer.run(conditions))? {
        true => Ok(memory),
        false => {
            Err(Stop::Unknown("no run was found that finishes; make both schedules `safe` first".to_owned()))
        }
    }
}
