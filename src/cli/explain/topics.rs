//! What `explain` says. The tests check each faulty schedule and each repair.

pub(in crate::cli) struct Topic {
    pub name: &'static str,
    pub sort: &'static str,
    pub summary: &'static str,
    pub text: &'static str,
    /// For `check`, on both schedules.
    pub flags: &'static [&'static str],
    /// What `equiv` compares both with, for a fault that `check` cannot see.
    pub original: Option<&'static str>,
    pub faulty: &'static str,
    pub repair: &'static str,
    pub repaired: &'static str,
}

pub(super) const CROSSED: Topic = Topic {
    name: "deadlock",
    sort: "finding",
    summary: "calls wait for one another in a cycle",
    text: "\
A collective finishes only when every member has started it, and a stream runs its work in order.
So if ranks issue calls in orders that do not fit, each waits for a call that is queued behind
another rank's waiting one. The report gives the shortest cycle, with the reason for each wait, and
blames the ranks that differ from the majority. `check --html FILE` draws it.",
    flags: &[],
    original: None,
    faulty: "\
ranks 4
comm tp = split rank / 2
if rank == 3 { all_reduce world count=1 }
all_reduce tp count=1024
if rank != 3 { all_reduce world count=1 }",
    repair: "Issue them in one order on every rank",
    repaired: "\
ranks 4
comm tp = split rank / 2
all_reduce tp count=1024
all_reduce world count=1",
};

pub(super) const SKIPPED: Topic = Topic {
    name: "missing-call",
    sort: "finding",
    summary: "a call waits for a counterpart that is never made",
    text: "\
NCCL matches by position: the k-th collective of each member of a communicator, and the k-th send
with the k-th recv. A rank that skips a call, or makes one more, leaves somebody waiting for ever.
Usual causes are a collective under a condition that depends on the rank or the data, and ranks with
unequal numbers of batches. The report points at the skipped call, not at the later one that hangs.",
    flags: &[],
    original: None,
    faulty: "\
ranks 4
let batches = [3, 3, 2, 3]
for batch in 0..batches[rank] { all_reduce world count=1024 }",
    repair: "Have a rank that is out of data still take part",
    repaired: "\
ranks 4
let batches = [3, 3, 2, 3]
for batch in 0..max(batches) { all_reduce world count=1024 }",
};

const MISMATCHED: Topic = Topic {
    name: "mismatch",
    sort: "finding",
    summary: "matched calls disagree",
    text: "\
Calls that match by position must agree in kind, count, dtype, operator and root, and in how they
are grouped. NCCL does not compare them: the job may hang, crash, or go on with wrong data. Two calls
of equal size that are swapped look fine to NCCL; give each a `tag`, and `check` compares those too.",
    flags: &[],
    original: None,
    faulty: "\
ranks 4
if rank == 2 { all_reduce world count=1 dtype=i64 } else { all_reduce world count=1 dtype=f32 }",
    repair: "Give every member the same arguments",
    repaired: "\
ranks 4
all_reduce world count=1 dtype=f32",
};

const RACING: Topic = Topic {
    name: "race",
    sort: "finding",
    summary: "two calls of one rank touch the same memory in no fixed order",
    text: "\
One of the two writes, and no stream, event or host wait puts one before the other. Nothing hangs:
the job computes with stale or half-written data, in some runs only. It often comes from reading the
result of a collective on a side stream without waiting for it, or from refilling a buffer too early.
`collcheck run` with different values of `--seed` shows the different results.",
    flags: &[],
    original: None,
    faulty: "\
ranks 2
buffer grads f32 1024
async reduced stream=comm { all_reduce world count=1024 in=grads out=grads }
compute read=grads",
    repair: "Wait for the side stream first",
    repaired: "\
ranks 2
buffer grads f32 1024
async reduced stream=comm { all_reduce world count=1024 in=grads out=grads }
wait reduced
compute read=grads",
};

const SEND_FIRST: Topic = Topic {
    name: "buffering",
    sort: "favour",
    summary: "a sender can finish before its receiver starts",
    text: "\
A message that fits NCCL's buffers leaves without its recv, so a job in which everyone sends first
works. With a larger message, or another transport, the send waits and the job hangs. The report says
how many bytes must be buffered. `--assume buffering` takes the favour as granted, for 8 messages on a
link, and `--buffer-limit` bytes in all.",
    flags: &[],
    original: None,
    faulty: "\
ranks 2
all_to_all world count=1      # connects every pair
send world peer=(1 - rank) count=1024
recv world peer=(1 - rank) count=1024",
    repair: "Put the send and the recv in one group",
    repaired: "\
ranks 2
group {
  send world peer=(1 - rank) count=1024
  recv world peer=(1 - rank) count=1024
}",
};

pub(super) const CONCURRENT: Topic = Topic {
    name: "concurrency",
    sort: "favour",
    summary: "a rank's kernels run side by side",
    text: "\
Kernels on different streams usually overlap, which hides ranks that launch them in different orders.
When the device has no room for the second kernel, or NCCL_LAUNCH_ORDER_IMPLICIT=1 is set, it waits
for the first, and the job hangs. `--assume concurrency` takes the favour as granted.",
    flags: &[],
    original: None,
    faulty: "\
assume async-host
ranks 2
comm a = [0, 1]
comm b = [0, 1]
on 0 { all_reduce a count=8 stream=s; all_reduce b count=8 stream=t }
on 1 { all_reduce b count=8 stream=t; all_reduce a count=8 stream=s }",
    repair: "Launch in one order on every rank, whatever the streams",
    repaired: "\
ranks 2
comm a = [0, 1]
comm b = [0, 1]
all_reduce a count=8 stream=s
all_reduce b count=8 stream=t",
};

pub(super) const OF_CHECK: &[Topic] = &[
    Topic {
        name: "safe",
        sort: "verdict",
        summary: "no run gets stuck, whichever favours are withheld",
        text: "\
This holds for every interleaving, and there is no mismatch, misuse or race. It is a claim about this
schedule, at this size, in a model of NCCL: the lines that start with `assumed:` say what it rests on.
It says nothing of other sizes; `check --ranks 2..65` tries those. The exit status is 0.",
        ..SEND_FIRST
    },
    Topic {
        name: "may-hang",
        sort: "verdict",
        summary: "some runs finish and some get stuck",
        text: "\
Mostly the schedule needs a favour that NCCL often grants and never promises: `buffering`,
`concurrency` or `async-host`. Such a job works on today's cluster and hangs on the next. Each finding
names the favours whose absence it takes. With none named, the hang depends on an order that the
program does not control, such as that of two threads. The exit status is 1.",
        ..SEND_FIRST
    },
    Topic {
        name: "hangs",
        sort: "verdict",
        summary: "every run gets stuck, even with all favours",
        text: "\
No timing and no buffer size lets it finish. The finding is a `deadlock` or a `missing-call`.
`check --witness FILE` saves the hang, and `run --witness FILE` shows where every rank stands in it.
The exit status is 1.",
        ..CROSSED
    },
    Topic {
        name: "invalid",
        sort: "verdict",
        summary: "there is a mismatch, a misuse or a race, so NCCL promises nothing",
        text: "\
The job may hang, crash or give wrong results. This verdict wins over the others, so a hang may be
found once these faults are mended. The exit status is 1. A file that is no schedule at all is bad
input instead, with status 2.",
        ..RACING
    },
    Topic {
        name: "inconclusive",
        sort: "verdict",
        summary: "something was not seen or not decided, so there is no answer",
        text: "\
It is never a guess either way. The report gives the reason, and the exit status is 3.
- A recording or an import is incomplete: the program was stopped at a limit, used something that
  cannot be recorded, or made no communication call; or a rank's file is missing. Record fewer steps,
  leave out what the report names, or import all ranks' files.
- A search ran out of budget, as below. Most schedules need none, but threads, slots, aborts and groups
  over several communicators leave an order open. Raise `--budget`, or check fewer ranks or steps.
- An abort or a crash may drop data that a peer still waits for, and neither outcome was proved. Put
  a `host_barrier` between the last `sync` and the `abort`.
- With `--baseline`, a known hang could not be repaired, so what comes after it is unchecked.",
        flags: &["--budget", "0"],
        original: None,
        faulty: "\
ranks 4
comm row = split rank / 2
comm column = split rank % 2
group { all_reduce row count=8; all_reduce column count=8 }",
        repair: "With the order written out, nothing is left to search",
        repaired: "\
ranks 4
comm row = split rank / 2
comm column = split rank % 2
all_reduce row count=8
all_reduce column count=8",
    },
    CROSSED,
    SKIPPED,
    MISMATCHED,
    Topic {
        name: "misuse",
        sort: "finding",
        summary: "a rank breaks a rule of NCCL's API",
        text: "\
It calls on a communicator that it is not in, before `init` or after `destroy`, or from two threads
at once; names a root or a peer outside the communicator; overlaps `in` and `out` other than in place,
or the two ranges of a `copy` in part;
or goes on with a `nonblocking` communicator before its `poll`. After a misuse it is anyone's guess
which calls match, so no other finding is listed.",
        flags: &[],
        original: None,
        faulty: "\
ranks 4
comm upper = [2, 3]
on 2, 3 { broadcast upper count=8 root=2 }",
        repair: "A root is a rank within the communicator, not in the world",
        repaired: "\
ranks 4
comm upper = [2, 3]
on 2, 3 { broadcast upper count=8 root=0 }",
    },
    RACING,
    SEND_FIRST,
    CONCURRENT,
    Topic {
        name: "async-host",
        sort: "favour",
        summary: "no launch or teardown holds the host",
        text: "\
A launch usually returns at once. But NCCL connects lazily: the first message to a peer, and a
collective that picks a new algorithm, hold the host until the other side arrives. So does `destroy`.
A host that must get past such a call before its peer makes the counterpart hangs.
`--assume async-host` takes the favour as granted.",
        flags: &[],
        original: None,
        faulty: "\
ranks 2
on 0 { send world peer=1 count=8 }
host_barrier world
on 1 { recv world peer=0 count=8 }",
        repair: "Connect beforehand, or make both calls on one side of the barrier",
        repaired: "\
ranks 2
on 0 { send world peer=1 count=8 }
on 1 { recv world peer=0 count=8 }
host_barrier world",
    },
    Topic {
        name: "slots",
        sort: "setting",
        summary: "how many kernels a device runs at once, started in any order",
        text: "\
Kernels on different streams need not start in launch order, unless NCCL_LAUNCH_ORDER_IMPLICIT=1 is
set. One that has started keeps its place on the device until it finishes. `--slots N` checks every
order with room for N, and `--slots auto` finds how many the schedule needs.",
        flags: &["--slots", "1"],
        original: None,
        faulty: "\
ranks 2
comm dp = split 0
all_reduce world count=8 stream=activations
all_reduce dp count=8 stream=gradients",
        repair: "Order the two kernels",
        repaired: "\
ranks 2
comm dp = split 0
all_reduce world count=8 stream=activations
record reduced stream=activations
wait reduced stream=gradients
all_reduce dp count=8 stream=gradients",
    },
];

pub(super) const DIFFERS: Topic = Topic {
    name: "differs",
    sort: "difference",
    summary: "a rewrite leaves other contents than the original, for some input",
    text: "\
`collcheck equiv A B` has found an input on which a range of a buffer ends up different. Nothing need
hang: `check` finds all three schedules below `safe`. A is taken to be right, so the message speaks of
B. If the range is scratch memory that both declare, name the results with `--buffers`.",
    flags: &[],
    original: Some(
        "\
ranks 4
buffer grads f32 10
all_reduce world count=10 in=grads out=grads",
    ),
    faulty: "\
ranks 4
buffer grads f32 10
for b in 0..10 / 4 { all_reduce world count=4 in=grads[4 * b..] out=grads[4 * b..] }",
    repair: "Reduce the last bucket too, though it is not full",
    repaired: "\
ranks 4
buffer grads f32 10
for b in 0..3 { all_reduce world count=(min(4, 10 - 4 * b)) in=grads[4 * b..] out=grads[4 * b..] }",
};
