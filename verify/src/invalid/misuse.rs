//! Rules of NCCL's API that one rank breaks by itself.

use std::mem::discriminant;

use collcheck_sim::program::{Action, Comms, Transfer};
use collcheck_sim::{CommName, IndexMap, NameId, Verb, WorldRank};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::finding::{Findings, Folded};
use crate::phrase::{At, Teller, count, ranks, ranks_do};
use crate::{Finding, FindingKind};

#[derive(Clone, Copy)]
enum Misuse {
    NotAMember(CommName),
    BeforeInit(CommName),
    AfterDestroy(CommName, At),
    NoSuchTarget,
    Overlap,
    /// How many sends to and recvs from itself one kernel has.
    UnpairedSelf(u64, u64),
    /// The call touches something of the launch or `init` that is still in progress.
    InProgress(CommName, At, Option<NameId>),
    NeverPolled(CommName),
    MixedBlocking(At),
}

/// One rank's state as its calls are read.
struct Scan<'a, F> {
    teller: Teller<'a>,
    report: F,
    initialised: FxHashSet<CommName>,
    destroyed: FxHashMap<CommName, At>,
    /// What awaits a `poll`, with the streams that it named.
    unpolled: IndexMap<CommName, (At, Vec<NameId>)>,
    grouped: Vec<(At, Transfer)>,
}

pub(crate) fn find(teller: Teller<'_>, findings: &mut Findings) {
    let mut folded = Folded::new();
    for script in &teller.program.scripts {
        let mut seen = FxHashSet::default();
        let report = |at: At, misuse: Misuse| {
            // One missing `poll` or `init` spoils every later call; the first says it all.
            let cause = match misuse {
                Misuse::InProgress(_, launch, _) => (Some(teller.span(launch)), None, None),
                Misuse::NeverPolled(_) => (Some(teller.span(at)), None, None),
                Misuse::NotAMember(comm) | Misuse::BeforeInit(comm) | Misuse::AfterDestroy(comm, _) => {
                    (None, Some(comm), Some(discriminant(&misuse)))
                }
                _ => (Some(teller.span(at)), None, Some(discriminant(&misuse))),
            };
            if seen.insert(cause) {
                folded.add((teller.span(at), discriminant(&misuse)), (at, misuse), &script.ranks);
            }
        };
        let (initialised, destroyed, unpolled, grouped) = Default::default();
        Scan { teller, report, initialised, destroyed, unpolled, grouped }.rank(script.ranks[0]);
    }
    folded.explain(findings, |(at, misuse), who| explain(teller, at, misuse, who));
}

impl<F: FnMut(At, Misuse)> Scan<'_, F> {
    fn rank(mut self, rank: WorldRank) {
        let mut open_groups = 0;
        for (call, made) in self.teller.program.calls(rank) {
            let at = At::new(rank, call);
            match made.action {
                Action::GroupStart => open_groups += 1,
                Action::GroupEnd => open_groups -= 1,
                Action::Manage { verb, comm, member, in_parent } => {
                    self.manage(at, verb, comm, member, in_parent)
                }
                ref action => self.work(at, action),
            }
            if open_groups == 0 && !self.grouped.is_empty() {
                self.launch();
            }
        }
        for (&comm, &(at, _)) in &self.unpolled {
            (self.report)(at, Misuse::NeverPolled(comm));
        }
    }

    /// Checks that a member may call on `comm` now.
    fn usable(&mut self, at: At, comm: CommName, verb: Verb) {
        if let Some(&destroy) = self.destroyed.get(&comm) {
            (self.report)(at, Misuse::AfterDestroy(comm, destroy));
        } else if self.teller.program.comms.decl(comm).needs_init && !self.initialised.contains(&comm) {
            (self.report)(at, Misuse::BeforeInit(comm));
        } else if let Some(&(launch, _)) = self.unpolled.get(&comm).filter(|_| verb != Verb::Poll) {
            (self.report)(at, Misuse::InProgress(comm, launch, None));
        }
    }

    fn manage(&mut self, at: At, verb: Verb, comm: CommName, member: bool, in_parent: bool) {
        let decl = self.teller.program.comms.decl(comm);
        if verb == Verb::Init {
            self.initialised.insert(comm);
            // `ncclCommSplit` is a call on the parent.
            decl.parent.into_iter().filter(|_| in_parent).for_each(|parent| self.usable(at, parent, verb));
        }
        if !member {
            if verb != Verb::Init || decl.parent.is_none() {
                (self.report)(at, Misuse::NotAMember(comm));
            }
            return;
        }
        self.usable(at, comm, verb);
        match verb {
            Verb::Init if decl.nonblocking => _ = self.unpolled.insert(comm, (at, Vec::new())),
            Verb::Destroy => _ = self.destroyed.entry(comm).or_insert(at),
            Verb::Poll => _ = self.unpolled.shift_remove(&comm),
            _ => {}
        }
    }

    fn work(&mut self, at: At, action: &Action) {
        if let Some(whole) = action.whole() {
            if whole.members == 0 {
                return (self.report)(at, Misuse::NotAMember(whole.comm));
            }
            self.usable(at, whole.comm, whole.verb);
            if !whole.target_exists {
                (self.report)(at, Misuse::NoSuchTarget);
            }
            for (part, transfer) in action.parts().enumerate() {
                let at = At { part: Some(part as u32), ..at };
                if transfer.bad_overlap {
                    (self.report)(at, Misuse::Overlap);
                }
                self.grouped.extend(transfer.is_launched().then_some((at, transfer)));
            }
        }
        for (&comm, (launch, streams)) in &self.unpolled {
            if *action == Action::SyncDevice
                || action.stream().is_some_and(|stream| streams.contains(&stream))
            {
                (self.report)(at, Misuse::InProgress(comm, *launch, action.stream()));
            }
        }
    }

    fn launch(&mut self) {
        let comms: &Comms = &self.teller.program.comms;
        let nonblocking = |part: &(At, Transfer)| comms.decl(part.1.comm).nonblocking;
        let first = self.grouped[0];
        if let Some(other) = self.grouped.iter().find(|part| nonblocking(part) != nonblocking(&first)) {
            (self.report)(other.0, Misuse::MixedBlocking(first.0));
        }

        let mut to_self: IndexMap<CommName, (At, u64, u64)> = IndexMap::default();
        for (at, message) in
            self.grouped.iter().filter(|(_, part)| part.verb.is_message() && part.target == 0)
        {
            let (_, sends, recvs) = to_self.entry(message.comm).or_insert((*at, 0, 0));
            *(if message.verb == Verb::Send { sends } else { recvs }) += 1;
        }
        for (at, sends, recvs) in to_self.into_values().filter(|(_, sends, recvs)| sends != recvs) {
            (self.report)(at, Misuse::UnpairedSelf(sends, recvs));
        }

        if self.grouped.iter().all(nonblocking) {
            let mut streams: Vec<_> = self.grouped.iter().map(|part| part.1.stream).collect();
            streams.sort_unstable();
            streams.dedup();
            for &(at, part) in &self.grouped {
                self.unpolled.entry(part.comm).or_insert_with(|| (At { part: None, ..at }, streams.clone()));
            }
        }
        self.grouped.clear();
    }
}

fn explain(teller: Teller<'_>, at: At, misuse: Misuse, who: &[WorldRank]) -> Finding {
    let (what, line, make) = (teller.sort(at), teller.spot(at), ranks_do(who, "call"));
    let mut related = None;
    let (message, label, help) = match misuse {
        Misuse::NotAMember(comm) => {
            let name = teller.comm(comm);
            let meaning = teller.program.comms.meaning(comm, at.rank);
            let label = meaning.and_then(|comm| teller.membership(comm));
            (
                format!("{make} {what} without being in `{name}`"),
                label.unwrap_or_else(|| format!("rank {} has no colour in this split", at.rank)),
                format!("make the call on members only: `if {name}.rank >= 0 {{ ... }}`"),
            )
        }
        Misuse::BeforeInit(comm) => {
            let name = teller.comm(comm);
            (
                format!("{make} {what} before `init {name}`"),
                format!("`{name}` does not exist yet"),
                format!("put `init {name}` before {line}; once any rank inits a name, all must"),
            )
        }
        Misuse::AfterDestroy(comm, destroy) => {
            related = Some(teller.place(destroy, "destroyed here"));
            (
                format!("{make} {what} after `destroy {}`", teller.comm(comm)),
                "the communicator is gone".to_owned(),
                format!("destroy `{}` once, after its last use", teller.comm(comm)),
            )
        }
        Misuse::NoSuchTarget => target_text(teller, at, &make),
        Misuse::Overlap => overlap_text(teller, at, &make),
        Misuse::UnpairedSelf(sends, recvs) => (
            format!(
                "on {}, one launch has {} to self and {} from self",
                ranks(who),
                count(sends, "send"),
                count(recvs, "recv")
            ),
            "the peer is the rank itself".to_owned(),
            "put each send to self and its recv in the same `group { ... }`".to_owned(),
        ),
        Misuse::InProgress(comm, launch, stream) => {
            let name = teller.comm(comm);
            related = Some(teller.place(launch, "this may still be in progress"));
            let label = match stream {
                Some(stream) => {
                    format!("uses stream {}, on which the launch may not be queued yet", teller.name(stream))
                }
                None => format!("not allowed until `poll {name}`"),
            };
            (
                format!("{make} {what} before the non-blocking {} has been polled", teller.sort(launch)),
                label,
                format!("put `poll {name}` before {line}"),
            )
        }
        Misuse::NeverPolled(comm) => (
            format!("{} without polling the non-blocking {what}", ranks_do(who, "end")),
            "this may still be in progress at the end".to_owned(),
            format!("put `poll {}` after it", teller.comm(comm)),
        ),
        Misuse::MixedBlocking(first) => {
            related = Some(teller.place(first, "grouped with this"));
            (
                format!("one group mixes blocking and non-blocking communicators, on {}", ranks(who)),
                "only one of the two communicators is `nonblocking`".to_owned(),
                "split the group in two, or declare both communicators alike".to_owned(),
            )
        }
    };
    let places = std::iter::once(teller.place(at, label)).chain(related).collect();
    Finding::new(FindingKind::Misuse, who, message, places, help)
}

fn target_text(teller: Teller<'_>, at: At, make: &str) -> (String, String, String) {
    let transfer = teller.transfer(at).expect("a communication call");
    let (attr, name) = (if transfer.verb.is_message() { "peer" } else { "root" }, teller.comm(transfer.comm));
    (
        format!("{make} {} with a {attr} outside `{name}`", teller.sort(at)),
        format!("{attr}={} on rank {}", teller.program.written_target(at.rank, &transfer), at.rank),
        format!("`{attr}` is a rank within `{name}`, from 0 to {}", transfer.members - 1),
    )
}

fn overlap_text(teller: Teller<'_>, at: At, make: &str) -> (String, String, String) {
    let transfer = teller.transfer(at).expect("a communication call");
    let show = |region: Option<_>| region.map_or(String::new(), |region| teller.program.show_region(region));
    let seat = teller.program.comms.seat(transfer.comm, at.rank);
    let form = match seat.and_then(|seat| transfer.in_place_shift(seat.rank)) {
        None => format!("`{}` has no in-place form", transfer.verb),
        Some(_) if matches!(transfer.verb, Verb::AllGather | Verb::Gather) => {
            format!("in place, `in` starts `{}.rank * count` elements into `out`", teller.comm(transfer.comm))
        }
        Some(_) if matches!(transfer.verb, Verb::ReduceScatter | Verb::Scatter) => {
            format!("in place, `out` starts `{}.rank * count` elements into `in`", teller.comm(transfer.comm))
        }
        Some(_) => "in place, both start at the same element".to_owned(),
    };
    (
        format!("{make} {} with `in` and `out` overlapping, and not in place", teller.sort(at)),
        format!("rank {} reads {} and writes {}", at.rank, show(transfer.input), show(transfer.output)),
        format!("use ranges that do not overlap; {form}"),
    )
}
