//! A misuse in words, with its repair.

use collcheck_sim::{Verb, WorldRank};

use super::misuse::Misuse;
use crate::phrase::{At, CallDescriber, count, ranks, ranks_do};
use crate::{Finding, FindingKind};

pub(super) fn explain(describer: CallDescriber<'_>, at: At, misuse: Misuse, who: &[WorldRank]) -> Finding {
    let (what, line, make) = (describer.sort(at), describer.spot(at), ranks_do(who, "call"));
    let mut related = None;
    let (message, label, help) = match misuse {
        Misuse::NotAMember(comm) => {
            let name = describer.comm(comm);
            let meaning = describer.program.comms.meaning(comm, at.rank);
            let label = meaning.and_then(|comm| describer.membership(comm));
            (
                format!("{make} {what} without being in `{name}`"),
                label.unwrap_or_else(|| format!("rank {} has no colour in this split", at.rank)),
                format!("make the call on members only: `if {name}.rank >= 0 {{ ... }}`"),
            )
        }
        Misuse::BeforeInit(comm) => {
            let name = describer.comm(comm);
            (
                format!("{make} {what} before `init {name}`"),
                format!("`{name}` does not exist yet"),
                format!("put `init {name}` before {line}; once any rank inits a name, all must"),
            )
        }
        Misuse::AfterEnd(comm, end) => {
            let (name, verb) = (describer.comm(comm), describer.action(end).verb());
            let (done, label, help) = match verb {
                Some(Verb::Finalize) => (
                    "finalized",
                    "it takes no more work",
                    format!("finalize `{name}` once, after its last use, then destroy it"),
                ),
                Some(Verb::Abort) => (
                    "aborted",
                    "the communicator is gone",
                    format!("go on with a new communicator; a shrink must come before `abort {name}`"),
                ),
                Some(Verb::Revoke) => (
                    "revoked",
                    "it takes no more work",
                    format!("go on with a split or a shrink of `{name}`, and destroy it"),
                ),
                Some(Verb::Init) => (
                    "its work is stopped",
                    "it takes no more work",
                    format!("use the shrunk communicator, and abort or destroy `{name}`"),
                ),
                _ => (
                    "destroyed",
                    "the communicator is gone",
                    format!("destroy `{name}` once, after its last use"),
                ),
            };
            related = Some(describer.place(end, format!("{done} here")));
            (format!("{make} {what} after {}", describer.what(end)), label.to_owned(), help)
        }
        Misuse::Unordered(comm, other) => {
            let threads = describer.program.threads(at.rank);
            let (name, [first, second]) =
                (describer.comm(comm), [other, at].map(|at| describer.thread(&threads, at)));
            related = Some(describer.place(other, format!("the {first} calls this")));
            (
                format!(
                    "on {}, the {first} and the {second} both call on `{name}`, in no fixed order",
                    ranks(who)
                ),
                format!("the {second} calls this"),
                format!(
                    "`join` the {first} before {line}, or give each thread a communicator of its own and one order of launches"
                ),
            )
        }
        Misuse::GivenUp(comm) => (
            format!("{} without an abort after a {what} that can time out", ranks_do(who, "end")),
            "if this times out, the call is still in progress at the end".to_owned(),
            format!("put `abort {0}` or a plain `poll {0}` after it", describer.comm(comm)),
        ),
        Misuse::NobodyLeftOut(parent) => (
            format!("{make} {what}, a shrink that leaves out no member of `{}`", describer.comm(parent)),
            "NCCL returns `ncclInvalidArgument`".to_owned(),
            format!("to copy `{0}`, declare it as `split {0} by 0`", describer.comm(parent)),
        ),
        Misuse::AbandonedSplit(parent, abort) => {
            let (name, child) = (describer.comm(parent), describer.what(abort));
            let is_abort = "the child has no handle until it is made, so this may do nothing";
            related = (abort != at).then(|| describer.place(abort, is_abort));
            (
                match abort == at {
                    true => format!("{} with `{name}` still busy making its child", ranks_do(who, "end")),
                    false => format!("{make} {what} while `{name}` may still be busy making its child"),
                },
                if abort == at { is_abort } else { "NCCL returns `ncclInvalidArgument`" }.to_owned(),
                format!("put `abort {name}` after {child}, and go on without it"),
            )
        }
        Misuse::NoSuchTarget => target_text(describer, at, &make),
        Misuse::Overlap => overlap_text(describer, at, &make),
        Misuse::OverlappingCopy(from, to) => {
            let [from, to] = [from, to].map(|region| describer.region(region));
            (
                format!("{make} copy with `from` and `to` overlapping, which CUDA leaves undefined"),
                format!("rank {} reads {from} and writes {to}", at.rank),
                "copy to a scratch buffer, and from there to the target".to_owned(),
            )
        }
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
            let name = describer.comm(comm);
            related = Some(describer.place(launch, "this may still be in progress"));
            let label = match stream {
                Some(stream) => {
                    format!(
                        "uses stream {}, on which the launch may not be queued yet",
                        describer.name(stream)
                    )
                }
                None => format!("not allowed until `poll {name}`"),
            };
            (
                format!("{make} {what} before the non-blocking {} has been polled", describer.sort(launch)),
                label,
                match describer.program.threads(at.rank).is_before(launch.call, at.call) {
                    true => format!("put `poll {name}` before {line}"),
                    false => format!(
                        "keep the other thread off the launch's streams, or `join` it before {}",
                        describer.spot(if launch.call > at.call { launch } else { at })
                    ),
                },
            )
        }
        Misuse::NeverPolled(comm) => (
            format!("{} without polling the non-blocking {what}", ranks_do(who, "end")),
            "this may still be in progress at the end".to_owned(),
            format!("put `poll {}` after it", describer.comm(comm)),
        ),
        Misuse::MixedBlocking(first) => {
            related = Some(describer.place(first, "grouped with this"));
            (
                format!("one group mixes blocking and non-blocking communicators, on {}", ranks(who)),
                "only one of the two communicators is `nonblocking`".to_owned(),
                "split the group in two, or declare both communicators alike".to_owned(),
            )
        }
    };
    let places = std::iter::once(describer.place(at, label)).chain(related).collect();
    Finding::new(FindingKind::Misuse, who, message, places, help)
}

fn target_text(describer: CallDescriber<'_>, at: At, make: &str) -> (String, String, String) {
    let transfer = describer.transfer(at).expect("a communication call");
    let (attr, name) =
        (if transfer.verb.has_peer() { "peer" } else { "root" }, describer.comm(transfer.comm));
    (
        format!("{make} {} with a {attr} outside `{name}`", describer.sort(at)),
        format!("{attr}={} on rank {}", describer.program.written_target(at.rank, &transfer), at.rank),
        format!("`{attr}` is a rank within `{name}`, from 0 to {}", transfer.members - 1),
    )
}

fn overlap_text(describer: CallDescriber<'_>, at: At, make: &str) -> (String, String, String) {
    let transfer = describer.transfer(at).expect("a communication call");
    let show = |region: Option<_>| region.map_or(String::new(), |region| describer.region(region));
    let seat = describer.program.comms.seat(transfer.comm, at.rank);
    let form = match seat.and_then(|seat| transfer.in_place_shift(seat.rank)) {
        None => format!("`{}` has no in-place form", transfer.verb),
        Some(_) if matches!(transfer.verb, Verb::AllGather | Verb::Gather) => {
            format!(
                "in place, `in` starts `{}.rank * count` elements into `out`",
                describer.comm(transfer.comm)
            )
        }
        Some(_) if matches!(transfer.verb, Verb::ReduceScatter | Verb::Scatter) => {
            format!(
                "in place, `out` starts `{}.rank * count` elements into `in`",
                describer.comm(transfer.comm)
            )
        }
        Some(_) => "in place, both start at the same element".to_owned(),
    };
    (
        format!("{make} {} with `in` and `out` overlapping, and not in place", describer.sort(at)),
        format!("rank {} reads {} and writes {}", at.rank, show(transfer.input), show(transfer.output)),
        format!("use ranges that do not overlap; {form}"),
    )
}
