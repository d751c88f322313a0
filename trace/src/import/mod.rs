//! From a job's calls, or a pipeline's CSV, to the text of a schedule.

mod comms;
mod lines;
mod loops;
mod pipeline;
mod window;

use collcheck_sim::syntax::{Ast, Stmt, Term, build};
use collcheck_sim::{IndexMap, IndexSet, Problem, Result, expand, syntax};
pub use pipeline::Pipeline;

use self::comms::Comms;
use self::lines::Lines;
use self::window::Window;
use crate::diagnose::series::Series;
use crate::diagnose::{Diagnosis, diagnose, order};
use crate::job::Job;
use crate::words::{count, ranks, sorted};

/// A schedule that `check` loads.
#[derive(Debug)]
pub struct Import {
    /// It starts with the assumptions, as comments.
    pub text: String,
    pub assumptions: Vec<String>,
    pub ranks: usize,
    pub calls: u64,
}

impl Import {
    /// `gaps` are those of the assumptions without which the schedule would lack calls.
    fn new(
        from: &str,
        ranks: usize,
        assumptions: Vec<String>,
        gaps: &[String],
        body: Vec<Stmt>,
    ) -> Result<Self> {
        let mut text = format!("# Imported from {from}.\n");
        text.extend(assumptions.iter().map(|assumption| format!("# Assumed: {assumption}.\n")));
        let source = syntax::within_limit(from);
        let mut head =
            vec![Stmt::Ranks(Term::Int(ranks as i64).into()), Stmt::MadeFrom { source, ranks: ranks as u32 }];
        head.extend(gaps.iter().map(|gap| Stmt::Incomplete(syntax::within_limit(gap))));
        text += &Ast { body: build::block(head.into_iter().chain(body)) }.to_string();
        collcheck_sim::check_file_size(text.len())?;
        let ast =
            syntax::parse(&text).map_err(|mut problems| Problem::new(problems.swap_remove(0).message))?;
        let program = expand::expand(&ast).map_err(|problem| Problem::new(problem.message))?;
        Ok(Self { text, assumptions, ranks, calls: program.call_count() })
    }
}

/// What all attempts at a schedule share.
struct Source<'a> {
    job: &'a Job,
    series: Vec<Series>,
    replay: order::Replay,
    diagnosis: Diagnosis,
}

/// With only the last `1 / 2^halvings` of each rank's calls.
fn attempt(source: &Source<'_>, halvings: u32) -> Result<Import> {
    let Source { job, diagnosis, .. } = source;
    let window = Window::new(job, halvings);
    let comms = Comms::new(job, &window);
    let mut lines = Lines::new(source, &window, &comms);
    let mut scripts = IndexMap::<Vec<u32>, Vec<usize>>::default();
    for id in 0..job.ranks.len() as u32 {
        scripts.entry(lines.of_rank(id)).or_default().push(id as usize);
    }
    let (mut body, mut size_bytes) = (comms.declarations(), 0);
    for (script, who) in scripts.iter().filter(|(script, _)| !script.is_empty()) {
        let calls = loops::fold(script, &lines.launches, 0);
        if who.len() == job.ranks.len() {
            body.extend(calls.into_iter().map(|stmt| stmt.node));
            break;
        }
        let stmt = build::on(who, 3, calls);
        // Once it is too large, the rest need not be built.
        size_bytes += stmt.to_string().len();
        collcheck_sim::check_file_size(size_bytes)?;
        body.push(stmt);
    }

    let mut assumed: IndexSet<_> = diagnosis.assumptions.iter().cloned().collect();
    let mut gaps = Vec::new();
    if window.dropped > 0 {
        let why = if halvings > 0 {
            "a schedule has no room for them"
        } else {
            "their counterparts are not in the input"
        };
        assumed.insert(format!("{} that are left out, as {why}, did no harm", count(window.dropped, "call")));
        if halvings > 0 {
            gaps.push(format!("{} are left out, as {why}", count(window.dropped, "call")));
        }
    }
    if window.is_guessed {
        assumed.insert(
            "where a ring has wrapped, both ends of a link have finished the same messages".to_owned(),
        );
    }
    let suspected = sorted(diagnosis.culprits.iter().chain(&diagnosis.suspects).copied());
    let (gone, lost): (Vec<u32>, Vec<u32>) =
        diagnosis.missing.iter().partition(|id| suspected.binary_search(id).is_ok());
    for (who, which) in
        [(gone, "the collectives that the others finished"), (lost, "the same collectives as the others")]
    {
        assumed.extend((!who.is_empty()).then(|| {
            format!("{}, without a {}, made {which}, and no other call", ranks(&who), job.medium())
        }));
    }
    if !diagnosis.missing.is_empty() {
        gaps.push(format!(
            "the calls of {}, without a {}, are guessed",
            ranks(&diagnosis.missing),
            job.medium()
        ));
    }
    assumed.extend(comms.has_pairs().then(|| {
        "unbatched messages have a communicator for each pair, as PyTorch gives them without `device_id`"
            .to_owned()
    }));
    assumed.extend(lines.assumed.into_iter().map(str::to_owned));
    Import::new(
        &format!("the {} of {}", diagnosis.source, count(job.ranks.len() as u64, "rank")),
        job.ranks.len(),
        assumed.into_iter().collect(),
        &gaps,
        body,
    )
}

/// Gives the diagnosis too, whose warnings on the input hold for the schedule.
pub fn import(job: &mut Job) -> Result<(Import, Diagnosis)> {
    let no_call = || {
        let help = "dumps that hold only unfinished calls, or logs without the lines of NCCL_DEBUG_SUBSYS=INIT,COLL, are too little";
        Problem::new("the input has no call that can be matched between ranks").help(help)
    };
    if job.groups.is_empty() {
        return Err(no_call());
    }
    let diagnosis = diagnose(job);
    let series = Series::of_all(job);
    let source = Source { replay: order::replay(job, &series), job, series, diagnosis };
    let longest = job.ranks.iter().map(|rank| rank.entries.len()).max().unwrap_or(0);
    let mut halvings = 0;
    let import = loop {
        match attempt(&source, halvings) {
            Err(_) if longest >> halvings > 16 => halvings += 1,
            outcome => {
                break outcome.map_err(|problem| {
                    Problem::new(format!("the job does not fit a schedule: {}", problem.message))
                })?;
            }
        }
    };
    if import.calls == 0 {
        return Err(no_call());
    }
    Ok((import, source.diagnosis))
}
