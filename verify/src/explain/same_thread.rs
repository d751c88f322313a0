//! A cycle in the recording of a program whose one thread drives several devices.
//!
//! The recorder says that by a `host_barrier` between a call that can hold the thread and its next call on another
//! device. The program has no such barrier, so no repair may move it. What helps is a group.

use collcheck_sim::program::Program;
use collcheck_sim::{Verb, WorldRank};

use super::cycle::{Cycle, Stretch};
use crate::Finding;
use crate::phrase::{At, CallDescriber, ranks};

/// How the names of those barriers' communicators start. Each also has a description.
const NAME: &str = "same_thread";

/// The ranks that the thread drives, if this call is such a barrier.
fn driven(program: &Program, at: At) -> Option<&[WorldRank]> {
    let action = &program.call(at.rank, at.call).action;
    let comm = action.comm().filter(|_| action.verb() == Some(Verb::HostBarrier))?;
    let decl = program.comms.decl(comm);
    let seat =
        program.comms.seat(comm, at.rank).filter(|_| decl.name.starts_with(NAME) && decl.desc.is_some())?;
    Some(program.comms.members(seat.comm))
}

/// Words the finding in the program's terms, if a call of the cycle holds such a thread.
pub(super) fn reword(describer: CallDescriber<'_>, cycle: &Cycle, finding: &mut Finding) {
    let driven = |at| driven(describer.program, at);
    let holds = |stretch: &Stretch| {
        driven(stretch.needed.at)
            .filter(|_| driven(stretch.blocked.at).is_none())
            .map(|all| (stretch.blocked.at, all))
    };
    let Some((held, all)) = cycle.stretches.iter().find_map(holds) else { return };
    let Some(next) = cycle.stretches.iter().find(|stretch| driven(stretch.blocked.at).is_some()) else {
        return;
    };
    let (next, who) = (next.needed.at, ranks(all));
    finding.message = format!(
        "one thread drives {who}, and rank {}'s {} holds it before it makes rank {}'s {}",
        held.rank,
        describer.what(held),
        next.rank,
        describer.what(next)
    );
    finding.places = vec![
        describer.place(held, format!("the thread waits here, for rank {}", held.rank)),
        describer.place(next, format!("it cannot get to this, for rank {}", next.rank)),
    ];
    finding.help = match describer.action(held).comm() {
        Some(_) if describer.action(held).graph().is_none() => format!(
            "group the calls: put {} and the same call for the other devices between ncclGroupStart and ncclGroupEnd;\n\
            or give each device a thread of its own",
            describer.call(held)
        ),
        _ => format!("make the calls for all of {who} before {}", describer.call(held)),
    };
    finding.ranks = all.iter().map(|rank| rank.0).collect();
}

/// Whether its cycle passes such a barrier.
pub(crate) fn is_about_one_thread(program: &Program, finding: &Finding) -> bool {
    finding.cycle.iter().any(|wait| driven(program, wait.position).is_some())
}
