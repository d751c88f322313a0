//! A race in words, with its repair.

use collcheck_sim::plan::{Plan, StepKind};
use collcheck_sim::program::{Action, Frame, Origin, without_wrappers};
use collcheck_sim::{IndexSet, Span, Verb, WorldRank};

use super::race::{Access, Race};
use crate::phrase::{At, CallDescriber, ranks};
use crate::{Finding, FindingKind};

/// The line at which a call is at fault. A recorded loop is written out, so its passes share only that.
#[derive(PartialEq, Eq, Hash)]
pub(super) enum Line<'a> {
    Library(&'a Frame),
    User(&'a Origin),
    Schedule(Span),
}

/// Races with the same lines are one finding.
pub(super) fn lines<'a>(describer: CallDescriber<'a>, race: &Race) -> [Line<'a>; 2] {
    let calls = [race.earlier.at, race.later.at];
    let describer = describer.in_owner_of_streams(calls);
    calls.map(|at| match (describer.focused(at), describer.origin(at)) {
        (Some(frame), _) => Line::Library(frame),
        (None, Some(origin)) => Line::User(origin),
        (None, None) => Line::Schedule(describer.span(at)),
    })
}

pub(super) fn explain(describer: CallDescriber<'_>, plan: &Plan, race: &Race, who: &[WorldRank]) -> Finding {
    let calls = [race.earlier.at, race.later.at];
    let describer = describer.among(&calls).in_owner_of_streams(calls);
    let mut finding =
        of_lifetime(describer, plan, race, who).unwrap_or_else(|| of_work(describer, plan, race, who));
    let streams: IndexSet<_> = calls.iter().filter_map(|&at| describer.action(at).stream()).collect();
    for stream in streams {
        let maker = describer.program.origins.maker(&describer.program.names.show(stream));
        if let Some(frame) = without_wrappers(maker).pop().filter(|frame| frame.is_library) {
            finding.notes.push(format!("stream {} is a library's, made at {frame}", describer.name(stream)));
        }
    }
    finding
}

fn of_work(describer: CallDescriber<'_>, plan: &Plan, race: &Race, who: &[WorldRank]) -> Finding {
    let Race { earlier, later, region } = *race;
    let range = describer.region(region);
    let (does, doing) =
        (if later.writes { "writes" } else { "reads" }, if earlier.writes { "writing" } else { "reading" });
    let buffer = describer.buffer(region.buffer);
    let message = format!(
        "on {}, {} {does} `{buffer}` while {} may still be {doing} it",
        ranks(who),
        describer.sort(later.at),
        describer.sort(earlier.at)
    );
    let rank = if who.len() > 1 { format!(" on rank {}", later.at.rank) } else { String::new() };
    let places = vec![
        describer.place(later.at, format!("{does} {range}{rank}")),
        describer.place(earlier.at, format!("may still be {doing} it")),
    ];
    let launch = |step| match plan.step(step).kind {
        StepKind::Kernel(kernel) => Some(plan.kernel(kernel).launch),
        _ => None,
    };
    // What orders a replay against other work stands outside its graph.
    let replays = [earlier, later].map(|access| describer.replay(access.at));
    let outside = |access: Access, replay: Option<At>| Access {
        at: replay.filter(|_| replays[0] != replays[1]).unwrap_or(access.at),
        ..access
    };
    let (earlier, later) = (outside(earlier, replays[0]), outside(later, replays[1]));
    let is_launched = launch(earlier.step).is_some() && describer.action(earlier.at).whole().is_some();
    let stream = |access: Access| {
        describer.action(access.at).stream().map_or(String::new(), |name| describer.program.names.show(name))
    };
    let (note, help) = if launch(earlier.step).is_some() && launch(earlier.step) == launch(later.step) {
        let apart = if earlier.at.call == later.at.call { "" } else { ", or make them in separate groups" };
        ("calls of one launch run in no fixed order".to_owned(), format!("give each its own range{apart}"))
    } else if !plan.threads.order(earlier.at.call, later.at.call) {
        let [first, second] = [earlier.at, later.at].map(|at| describer.thread(&plan.threads, at));
        let streams =
            if stream(earlier) == stream(later) { "" } else { ", and put both calls on one stream" };
        (
            format!("the {first} makes one and the {second} the other, and no `join` lies between"),
            format!(
                "`join` the {first} before {}{streams}; or give each its own range",
                describer.spot(later.at)
            ),
        )
    } else if matches!(describer.action(later.at), Action::HostAccess { .. }) {
        let (first, before) = (stream(earlier), describer.spot(later.at));
        let wait = match is_python(describer, race) {
            true => {
                format!("call `synchronize()` on stream `{first}`, or on an event that it has recorded since")
            }
            false => format!("put `sync stream={first}`"),
        };
        (
            format!("the host does not wait for stream `{first}` between the two"),
            format!("before {before}, {wait}"),
        )
    } else if is_python(describer, race) {
        let (first, second, before) = (stream(earlier), stream(later), describer.spot(later.at));
        // A script cannot name a communicator's own stream. It gets a work for each call that runs there.
        let is_pytorchs =
            |stream: &str| stream.contains("nccl") && describer.program.origins.maker(stream).is_empty();
        let wait = if is_pytorchs(&first) {
            format!("call `wait()` on the work that {} returns", describer.spot(earlier.at))
        } else if is_pytorchs(&second) {
            format!("have the current stream call `wait_stream` on `{first}`")
        } else {
            format!("have stream `{second}` call `wait_stream` on `{first}`")
        };
        (
            format!("nothing makes stream `{second}` wait for stream `{first}` between the two"),
            format!("before {before}, {wait}"),
        )
    } else {
        let (first, second, done) = (stream(earlier), stream(later), describer.program.names.unused("done"));
        (
            format!("no event or sync makes stream `{second}` wait for stream `{first}` between the two"),
            format!(
                "put `record {done} stream={first}` after {}, and `wait {done} stream={second}` before {}",
                queued_at(describer, earlier.at, is_launched),
                describer.spot(later.at)
            ),
        )
    };
    Finding::new(FindingKind::Race, who, message, places, help).note(note)
}

fn is_python(describer: CallDescriber<'_>, race: &Race) -> bool {
    describer.is_python(race.earlier.at) && describer.is_python(race.later.at)
}

/// A race with a `free` or an `alloc` on another stream.
fn of_lifetime(describer: CallDescriber<'_>, plan: &Plan, race: &Race, who: &[WorldRank]) -> Option<Finding> {
    let Race { earlier, later, region } = *race;
    let stream = |access: Access| Some(describer.program.names.show(describer.action(access.at).stream()?));
    let (first, second) = (stream(earlier)?, stream(later)?);
    let (buffer, on) = (describer.buffer(region.buffer), ranks(who));
    let doing = if earlier.writes { "writing" } else { "reading" };
    let (message, labels, note, help) = match [earlier, later]
        .map(|access| describer.action(access.at).verb())
    {
        _ if !plan.threads.order(earlier.at.call, later.at.call) => return None,
        [_, Some(Verb::Free)] => (
            format!(
                "on {on}, `{buffer}` is freed while {} may still be {doing} it",
                describer.sort(earlier.at)
            ),
            ["freed here".to_owned(), format!("may still be {doing} it")],
            format!(
                "its memory can go to the next allocation on stream `{second}`, which has not waited for stream `{first}`"
            ),
            match is_python(describer, race) {
                true => format!(
                    "call `record_stream` on `{buffer}` with stream `{first}`, or keep it until stream `{second}` has waited for that one"
                ),
                false => {
                    format!("put `record_stream {buffer} stream={first}` before {}", describer.spot(later.at))
                }
            },
        ),
        [Some(Verb::Alloc), _] => (
            format!(
                "on {on}, {} uses `{buffer}` while its memory may still have an earlier user",
                describer.sort(later.at)
            ),
            ["used here".to_owned(), format!("allocated here, on stream `{first}`")],
            format!("an allocation can get memory that earlier work on stream `{first}` still uses"),
            format!(
                "have stream `{second}` wait for stream `{first}` after the allocation, or allocate on stream `{second}`"
            ),
        ),
        _ => return None,
    };
    let places =
        [later, earlier].into_iter().zip(labels).map(|(access, label)| describer.place(access.at, label));
    Some(Finding::new(FindingKind::Race, who, message, places.collect(), help).note(note))
}

/// The point from which an event can be recorded behind the call.
fn queued_at(describer: CallDescriber<'_>, at: At, is_launched: bool) -> String {
    let comm = describer.action(at).comm().filter(|&comm| describer.program.comms.decl(comm).nonblocking);
    let mut open_groups = 0;
    for (position, call) in describer.program.calls(at.rank).filter(|_| is_launched) {
        open_groups += call.action.opens_groups();
        let is_poll = call.action.verb() == Some(Verb::Poll) && call.action.comm() == comm;
        if position >= at.call && open_groups == 0 && (comm.is_none() || is_poll) {
            let what = match call.action {
                Action::GroupEnd => "the end of the group at ",
                Action::Manage { .. } => "the `poll` at ",
                _ => "",
            };
            return format!("{what}{}", describer.spot(At::new(at.rank, position)));
        }
    }
    describer.spot(at)
}
