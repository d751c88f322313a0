//! Whether a rewrite keeps a schedule's result.

use std::fmt;

use collcheck_sim::program::Program;
use collcheck_sim::text::count;
use collcheck_sim::{Favours, Problem};
use collcheck_verify::equiv::{Comparison, Coverage, compare};

use crate::error::plain;
use crate::render::{self, Style};
use crate::{CheckOptions, Difference, Error, Favour, Report, Schedule, Verdict};

/// Settings for [`Schedule::equiv_with`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct EquivOptions {
    pub(crate) buffers: Vec<String>,
    pub(crate) budget: Option<u64>,
}

impl EquivOptions {
    /// Compares all buffers that both schedules declare.
    pub fn new() -> Self {
        Self::default()
    }

    /// Compares only these buffers, which both schedules must declare. An empty list stands for all.
    pub fn buffers(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { buffers: names.into_iter().map(Into::into).collect(), ..self }
    }

    /// How many steps the comparison, and each search for a hang, may take before there is no answer.
    pub fn budget(self, steps: u64) -> Self {
        Self { budget: Some(steps), ..self }
    }
}

/// Whether two schedules leave the same contents. It displays as `collcheck equiv` prints it.
#[derive(Clone)]
pub struct Equivalence {
    pub(crate) reports: [Report; 2],
    pub(crate) buffers: Vec<String>,
    pub(crate) comparison: Comparison,
    pub(crate) coverage: Coverage,
    /// The rewrite gets stuck without some favours that the first schedule can do without.
    pub(crate) adds_hang: bool,
}

impl Schedule {
    /// Decides whether `rewrite` leaves the same as this schedule in all buffers that both declare,
    /// for all inputs. Floats are taken as real numbers, so regrouped sums count as the same.
    ///
    /// ```
    /// use collcheck::Schedule;
    ///
    /// let plain = Schedule::parse("ranks 4; buffer x f32 8; all_reduce world count=8 in=x out=x")?;
    /// let in_two_steps = Schedule::parse(
    ///     "ranks 4; buffer x f32 8
    ///      reduce_scatter world count=2 in=x out=x[2 * rank..]
    ///      all_gather world count=2 in=x[2 * rank..] out=x",
    /// )?;
    /// plain.equiv(&in_two_steps)?.assert_equivalent();
    /// # Ok::<(), collcheck::Error>(())
    /// ```
    pub fn equiv(&self, rewrite: &Self) -> Result<Equivalence, Error> {
        self.equiv_with(rewrite, &EquivOptions::new())
    }

    /// [`equiv`](Self::equiv) with settings.
    pub fn equiv_with(&self, rewrite: &Self, options: &EquivOptions) -> Result<Equivalence, Error> {
        let schedules = [self, rewrite];
        let mut programs = [self.expand()?, rewrite.expand()?];
        let sizes = programs.each_ref().map(Program::world_size);
        if sizes[0] != sizes[1] {
            let message = format!(
                "the first schedule has {}, and the second has {}",
                count(sizes[0] as u64, "rank"),
                sizes[1]
            );
            return Err(plain(Problem::new(message).help("give both the same number with `--ranks`")));
        }
        let buffers = chosen(schedules, &programs, &options.buffers)?;
        let check = options.budget.into_iter().fold(CheckOptions::new(), CheckOptions::budget);
        let reports = [self.judge(&mut programs[0], &check)?, rewrite.judge(&mut programs[1], &check)?];
        let mut coverage = Coverage::new(&programs, &buffers);
        // Whoever names the buffers has left the others out on purpose.
        if !options.buffers.is_empty() {
            (coverage.scratch, coverage.lost_results) = Default::default();
        }
        let added_hang = self.added_hang(&reports, check)?;
        let (comparison, adds_hang) = (Comparison::default(), added_hang == Some(true));
        let mut equivalence = Equivalence { reports, buffers, comparison, coverage, adds_hang };
        if equivalence.broken().next().is_some() {
            return Ok(equivalence);
        }
        if equivalence.buffers.is_empty() {
            let problem =
                Problem::new("the two schedules have no buffer in common, so there is nothing to compare");
            return Err(plain(
                problem.help("declare the inputs and results as buffers, with the same names in both"),
            ));
        }
        equivalence.comparison = match (0..2)
            .find_map(|side| obstacle(side, &equivalence.reports[side], &programs[side]))
        {
            Some(reason) => Comparison { undecided: Some(reason), ..Comparison::default() },
            None => {
                // Both are laid out at once.
                let spare_bytes = self.afford(&programs[0], collcheck_sim::plan::size_bytes(&programs[1]))?;
                let sides = [0, 1].map(|side| (&schedules[side].document.source, &programs[side]));
                compare(sides, self == rewrite, &equivalence.buffers, options.budget, spare_bytes)
                    .map_err(|(side, problem)| schedules[side].error(*problem))?
            }
        };
        let hang_is_open = added_hang.is_none().then(|| {
            "the budget does not settle whether the second schedule can hang where the first cannot; raise `--budget`"
                .to_owned()
        });
        if equivalence.equivalent() == Some(true) {
            equivalence.comparison.undecided =
                render::equiv::uncovered(&equivalence.coverage).or(hang_is_open);
        }
        Ok(equivalence)
    }

    /// Whether the rewrite can hang where this schedule cannot. `None` if a search was cut short.
    fn added_hang(&self, [own, rewrite]: &[Report; 2], options: CheckOptions) -> Result<Option<bool>, Error> {
        if rewrite.verdict() != Verdict::MayHang || !matches!(own.verdict(), Verdict::Safe | Verdict::MayHang)
        {
            return Ok(Some(false));
        }
        // It does no harm if the rewrite needs a favour that this schedule needs and assumes.
        let own = match own.settings.assumed == Favours::NONE {
            true => own,
            false => &self.check_with(&options.ignore_assumptions())?,
        };
        let known = own.hangs_without();
        let is_known =
            |set: &Vec<Favour>| known.iter().any(|own| own.iter().all(|favour| set.contains(favour)));
        Ok(match rewrite.hangs_without().iter().all(is_known) {
            true => (rewrite.judgement.undecided.is_none() || is_known(&Vec::new())).then_some(false),
            false => own.judgement.undecided.is_none().then_some(true),
        })
    }
}

/// Why this schedule's result cannot be told.
fn obstacle(side: usize, report: &Report, program: &Program) -> Option<String> {
    let which = render::equiv::SIDES[side];
    if program.stops_work() {
        return Some(format!(
            "in the {which} schedule a rank crashes or aborts, which leaves results undefined"
        ));
    }
    let reason = report.judgement.undecided.as_deref().unwrap_or("`collcheck check` says why");
    (report.verdict() == Verdict::Inconclusive)
        .then(|| format!("the {which} schedule is `inconclusive`: {reason}"))
}

/// The buffers to compare, in the first schedule's order.
fn chosen(
    schedules: [&Schedule; 2],
    programs: &[Program; 2],
    wanted: &[String],
) -> Result<Vec<String>, Error> {
    let names = programs.each_ref().map(|program| {
        program.buffers.iter().map(|decl| decl.name.as_str()).collect::<collcheck_sim::IndexSet<_>>()
    });
    let common = Vec::from_iter(names[0].intersection(&names[1]).map(|&name| name.to_owned()));
    for (schedule, names) in schedules.into_iter().zip(&names) {
        if let Some(unknown) = wanted.iter().find(|name| !names.contains(name.as_str())) {
            let problem = Problem::new(format!("there is no buffer `{unknown}`"));
            return Err(
                schedule.error(*problem.help(format!("both schedules declare [{}]", common.join(", "))))
            );
        }
    }
    Ok(common.into_iter().filter(|name| wanted.is_empty() || wanted.contains(name)).collect())
}

impl Equivalence {
    /// `Some(true)` is a proof. `Some(false)` means that some input gives different contents, that
    /// a schedule is `invalid` or `hangs`, or that the rewrite can hang where the first schedule
    /// cannot. `None` is no answer.
    pub fn equivalent(&self) -> Option<bool> {
        if !self.differences().is_empty() || self.broken().next().is_some() || self.adds_hang {
            return Some(false);
        }
        self.comparison.undecided.is_none().then_some(true)
    }

    /// The first hundred ranges that differ.
    pub fn differences(&self) -> &[Difference] {
        &self.comparison.differences
    }

    /// What `check` says of the first schedule and of the second. One that is `may-hang` is compared
    /// by its runs that finish.
    pub fn reports(&self) -> &[Report; 2] {
        &self.reports
    }

    /// The schedules that leave no result.
    pub(crate) fn broken(&self) -> impl Iterator<Item = usize> {
        (0..2).filter(|&side| matches!(self.reports[side].verdict(), Verdict::Invalid | Verdict::Hangs))
    }

    /// What `equiv --format json` prints.
    pub fn to_json(&self) -> String {
        collcheck_sim::syntax::json::write(&render::equiv::json(self))
    }

    /// For tests.
    ///
    /// # Panics
    /// With the whole explanation, unless the two are proved equivalent.
    #[track_caller]
    pub fn assert_equivalent(&self) {
        assert!(self.equivalent() == Some(true), "expected the schedules to be equivalent, but:\n{self}");
    }
}

impl fmt::Display for Equivalence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&render::equiv::text(self, Style::Plain))
    }
}

impl fmt::Debug for Equivalence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{self}")
    }
}
