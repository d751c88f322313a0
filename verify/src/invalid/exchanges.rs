//! Unequal parts of `all_to_all_v` calls that were taken whole.

use collcheck_sim::WorldRank;
use collcheck_sim::plan::Job;
use collcheck_sim::program::UnequalPart;

use crate::finding::{Findings, Folded};
use crate::phrase::{At, CallDescriber, ordinal};
use crate::{Finding, FindingKind, blame};

pub(crate) fn find(describer: CallDescriber<'_>, job: &Job<'_>, findings: &mut Findings) {
    let parts = &job.program.exchanges.unequal_parts;
    // Later ones may only follow from the first.
    let firsts = parts
        .chunk_by(|a, b| a.comm == b.comm)
        .map(|own| &own[..own.partition_point(|part| part.index == own[0].index)]);
    let mut folded = Folded::new();
    for parts in firsts {
        let (calls, hubs) =
            (parts[0].calls(job.program), blame::hubs(job, parts.iter().map(|part| part.ends)));
        let culprits = |part: &UnequalPart| {
            let mut culprits = part.ends.to_vec();
            blame::narrow(&mut culprits, part.ends, &hubs);
            culprits
        };
        let calls = [0, 1].map(|end| At::new(parts[0].ends[end], calls[end]));
        let all = Vec::from_iter(parts.iter().flat_map(culprits));
        folded.add(calls.map(|at| describer.span(at)), (parts[0], calls, culprits(&parts[0])), &all);
    }
    folded.explain(findings, |(part, calls, culprits), who| {
        explain(describer, part, calls, &culprits).also_on(who)
    });
}

fn explain(
    describer: CallDescriber<'_>,
    part: UnequalPart,
    calls: [At; 2],
    culprits: &[WorldRank],
) -> Finding {
    let ([sender, receiver], [sent, wanted]) = (part.ends, part.counts);
    let message =
        format!("rank {sender} sends count={sent} to rank {receiver}, which expects count={wanted}");
    let places = vec![
        describer.place(calls[0], format!("rank {sender} sends count={sent}")),
        describer.place(calls[1], format!("rank {receiver} expects count={wanted}")),
    ];
    let (nth, comm) = (ordinal(part.index), describer.comm(describer.program.comms.name_of(part.comm)));
    Finding::new(FindingKind::Mismatch, culprits, message, places, help(part.ends))
        .note(format!(
            "this is the {nth} `all_to_all_v` on `{comm}`; NCCL pairs calls by position and compares nothing"
        ))
        .note(describer.membership(part.comm))
}

pub(super) fn help([sender, receiver]: [WorldRank; 2]) -> String {
    format!(
        "rank {receiver}'s `recv_counts` entry for rank {sender} must equal that rank's `send_counts` entry for it; exchange the counts first"
    )
}
