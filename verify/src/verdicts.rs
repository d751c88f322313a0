//! The verdicts of programs, one or many, without explanations.

use collcheck_sim::Source;
use collcheck_sim::program::Program;

use crate::finding::Findings;
use crate::invalid::{checked_job, find_races};
use crate::phrase::CallDescriber;
use crate::{Settings, Verdict, decide};

/// That of [`check`](crate::check) for each, which needs no text. No `all_to_all_v` may be taken whole.
///
/// A stage is done for all before the next begins, so that its code stays in the processor's cache.
pub fn verdicts(programs: &[Program], settings: impl Fn(&Program) -> Settings) -> Vec<Verdict> {
    let source = Source::new("");
    let describer = |program| CallDescriber::new(program, &source);
    let programs = programs.iter().map(Some).collect();
    let jobs = stage(programs, |program, findings| checked_job(describer(program), None, findings));
    let jobs = stage(jobs, |(job, _), findings| {
        let job = job.with_placements();
        Some((find_races(describer(job.program), &job, &settings(job.program), findings), job))
    });
    let verdicts =
        stage(jobs, |(are_races_settled, job), _| match decide::verdict(&job, &settings(job.program)) {
            Verdict::Safe if !are_races_settled => Some(Verdict::Inconclusive),
            verdict => Some(verdict),
        });
    verdicts.into_iter().map(|verdict| verdict.unwrap_or(Verdict::Invalid)).collect()
}

/// One that gets a finding is `None` from then on.
fn stage<T, U>(batch: Vec<Option<T>>, work: impl Fn(T, &mut Findings) -> Option<U>) -> Vec<Option<U>> {
    let checked = |item: Option<T>| {
        let mut findings = Findings { is_silent: true, ..Findings::default() };
        work(item?, &mut findings).filter(|_| findings.count() == 0)
    };
    batch.into_iter().map(checked).collect()
}
