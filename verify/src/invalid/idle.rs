//! Calls that need a communicator's earlier kernels to be over, where NCCL does not see to that: a grow, and
//! launches around a graph that was captured with `mixing=0`.

use collcheck_sim::plan::clocks::{self, Clock};
use collcheck_sim::plan::{Job, Kernel, Mode, Plan, PortKind, StepKind};
use collcheck_sim::program::{Action, Program};
use collcheck_sim::{CommName, StepId, WorldRank};
use rustc_hash::FxHashMap;

use crate::finding::{Findings, Folded};
use crate::phrase::{At, CallDescriber, ranks};
use crate::{Finding, FindingKind};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Rule {
    Grow,
    /// The host makes a plain call while a replay is unfinished.
    PlainDuringReplay,
    /// Two kernels could run side by side.
    Unordered,
}

pub(crate) fn find(describer: CallDescriber<'_>, job: &Job<'_>, findings: &mut Findings) {
    let program = job.program;
    let grows = program.comms.names().any(|name| program.comms.decl(name).grown_from.is_some());
    if !grows && !program.any_call(|action| matches!(action, Action::BeginCapture { mixing: false, .. })) {
        return;
    }
    let faults: Vec<_> = job.plans.iter().map(|plan| first_fault(program, plan)).collect();
    let mut folded = Folded::new();
    for rank in program.ranks() {
        if let Some((rule, steps)) = faults[job.plan_index(rank)] {
            let calls = steps.map(|step| At::step(job, rank, step, None));
            folded.add((rule, calls.map(|at| describer.span(at))), (rule, calls), &[rank]);
        }
    }
    folded.explain(findings, |(rule, calls), who| explain(describer, rule, calls, who));
}

/// With the step that is at fault, and the kernel that may be unfinished.
fn first_fault(program: &Program, plan: &Plan) -> Option<(Rule, [StepId; 2])> {
    let (mut latest, mut found) = (FxHashMap::<CommName, &Kernel>::default(), None);
    // Whether NCCL orders the kernel against other launches, and against those of its own graph.
    let is_ordered = |kernel: &Kernel| match plan.launch(kernel.launch).mode {
        Mode::Replayed(graph, _) => {
            match program.call(plan.example, plan.graphs[graph as usize].begin).action {
                Action::BeginCapture { mixing, ordering, .. } => (mixing, mixing || ordering),
                _ => (true, true),
            }
        }
        _ => (true, true),
    };
    let mut fault = |step: StepId, clock: &Clock<'_>| match plan.step(step).kind {
        StepKind::Meet { port, .. } if plan.port(port).0.kind == PortKind::Init => {
            let last = latest.get(&program.comms.decl(plan.port(port).0.comm).grown_from?)?.step;
            (!clock.follows(last)).then_some((Rule::Grow, [step, last]))
        }
        StepKind::Launch(launch) if plan.launch(launch).mode == Mode::Plain => {
            let mut lasts =
                plan.launch(launch).kernels.clone().filter_map(|own| latest.get(&plan.kernel(own).comm));
            let last = lasts.find(|last| !is_ordered(last).0 && !clock.follows(last.step))?;
            Some((Rule::PlainDuringReplay, [step, last.step]))
        }
        StepKind::Kernel(kernel) => {
            let own = plan.kernel(kernel);
            let last = latest.insert(own.comm, own)?;
            let is_in_order = match plan.launch(own.launch).mode == plan.launch(last.launch).mode {
                true => is_ordered(own).1,
                false => is_ordered(own).0 && is_ordered(last).0,
            };
            (!is_in_order && !plan.share_stream(own, last) && !clock.follows_anyway(last.step))
                .then_some((Rule::Unordered, [step, last.step]))
        }
        _ => None,
    };
    clocks::walk_comms(plan, |step, clock| found = found.or_else(|| fault(step, clock)));
    found
}

fn explain(describer: CallDescriber<'_>, rule: Rule, [at, last]: [At; 2], who: &[WorldRank]) -> Finding {
    let (on, what, earlier, spot) =
        (ranks(who), describer.sort(at), describer.sort(last), describer.spot(at));
    let unmixed =
        "with NCCL_GRAPH_MIXING_SUPPORT=0, NCCL does not order a graph against the communicator's other work";
    let (message, help, note) = match rule {
        Rule::Grow => (
            format!("on {on}, {what} grows a communicator whose {earlier} may be unfinished"),
            format!("have the host wait for that call before {spot}"),
            "the parent of `ncclCommGrow` must be idle",
        ),
        Rule::PlainDuringReplay => (
            format!("on {on}, {what} is called while a replayed {earlier} may be unfinished"),
            format!(
                "have the host wait for the replay before {spot}, even on the same stream; or turn mixing on"
            ),
            unmixed,
        ),
        Rule::Unordered => (
            format!("on {on}, nothing keeps {what} from running beside an earlier {earlier}"),
            "put the two on one stream, or make the later one wait for an event; or turn mixing on"
                .to_owned(),
            unmixed,
        ),
    };
    let places = vec![describer.place(at, "called here"), describer.place(last, "this may be unfinished")];
    Finding::new(FindingKind::Misuse, who, message, places, help).note(note.to_owned())
}
