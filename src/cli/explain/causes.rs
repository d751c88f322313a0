//! The causes that `diagnose` names, each with a schedule that ends as such a job does.

use super::topics::{CONCURRENT, CROSSED, SKIPPED, Topic};

const DEAD: Topic = Topic {
    name: "dead-rank",
    sort: "cause",
    summary: "a rank that the others wait for left no record",
    text: "\
Its process has most likely died, as after an exception or a kill for memory, and NCCL need not tell
its peers. They wait in their next collective until a watchdog ends them, and their dumps all look
guilty. The reason is in that rank's own log, or in its machine's.",
    flags: &[],
    original: None,
    faulty: "\
ranks 4
on 2 { crash }
all_reduce world count=1024
sync",
    repair: "No schedule keeps a rank alive, but the others can give up and abort",
    repaired: "\
ranks 4
comm job = split 0 nonblocking
on 2 { crash }
all_reduce job count=1024
poll job timeout=60000
sync timeout=60000
abort job",
};

pub(super) const CAUSES: &[Topic] = &[
    Topic {
        name: "order-cycle",
        sort: "cause",
        summary: "ranks wait for one another, in calls on different groups",
        text: "\
Each is in a call that another has not come to, because that one is held in a call of its own. The
culprits are the ranks whose order differs from the majority's; with no majority, all in the cycle
are suspects. `check` calls this a `deadlock`.",
        ..CROSSED
    },
    Topic {
        name: "skipped-call",
        sort: "cause",
        summary: "a rank went past a call that its peers make",
        text: "\
It has gone on to later work, so it is not merely slow, and its peers wait for a call that will never
come. Look for a condition on the rank or on the data around the line that the report names.
`check` calls this a `missing-call`.",
        ..SKIPPED
    },
    Topic {
        name: "extra-call",
        sort: "cause",
        summary: "a few ranks make a call that their peers do not",
        text: "\
Logging, evaluation and checkpoints under `if rank == 0` are the usual places for a collective that
nobody else joins. `check` calls this a `missing-call`.",
        faulty: "\
ranks 4
all_reduce world count=1024
on 0 { all_reduce world count=1 tag=loss }",
        repair: "Make the call on every rank, and use its result on one",
        repaired: "\
ranks 4
all_reduce world count=1024
all_reduce world count=1 tag=loss",
        ..DEAD
    },
    Topic {
        name: "stalled-rank",
        sort: "cause",
        summary: "a rank is in no call, and has not issued the one that its peers are in",
        text: "\
Its host is busy or blocked outside the collectives: in a data loader, a checkpoint, a lock, or a
wait that dumps do not record. A stack trace of that process, as from `py-spy dump`, shows where.",
        faulty: "\
ranks 4
on 1 { host_barrier world }
all_reduce world count=1024
sync
if rank != 1 { host_barrier world }",
        repair: "Let no rank block before a call that the others need from it",
        repaired: "\
ranks 4
all_reduce world count=1024
sync
host_barrier world",
        ..DEAD
    },
    DEAD,
    Topic {
        name: "failed-rank",
        summary: "a rank raised an exception, crashed or was killed, before the others gave up",
        text: "\
The timeouts and broken connections that follow are its victims'. A launcher calls whichever process it
first sees ending the root cause, and on another node that is a victim. Repair the first error.",
        ..DEAD
    },
    Topic {
        name: "lost-peer",
        summary: "ranks lost their connections to one host",
        text: "\
Those that print the warning are victims. It gives an address, and cannot tell a process that died from
a broken link, so that host's ranks are suspects. To the peers either looks like the `crash` below.",
        ..DEAD
    },
    Topic {
        name: "duplicate-gpu",
        summary: "two ranks of a communicator are on one GPU",
        text: "\
NCCL refuses to create it. Most often the program never chooses its device, so all ranks use the first.
A schedule gives each rank a GPU; a rank that fails so leaves its peers as the `crash` below does.",
        ..DEAD
    },
    Topic {
        name: "gpu-stopped",
        summary: "a rank has issued its calls, but its GPU no longer completes them",
        text: "\
Its peers have finished work that it has not, so the order of calls is not to blame. Suspect the device,
its link, or a kernel that never ends, and look for Xid errors in the kernel's log on that machine.
A schedule has no faulty hardware; to the peers it looks like the `crash` below.",
        ..DEAD
    },
    Topic {
        name: "unexplained",
        sort: "cause",
        summary: "the job is stuck or unfinished, and the input does not show why",
        text: "\
Dumps and logs leave out host waits, events, other backends, and on Gloo every send and recv. Where the
cause may lie in those, `diagnose` says what is known and accuses nobody. `collcheck record` sees those
calls too. In the schedule below, only the hosts' waits close the cycle.",
        faulty: "\
ranks 2
on 0 { all_reduce world count=8; sync; host_barrier world }
on 1 { host_barrier world; all_reduce world count=8 }",
        repair: "Keep host waits in the same order as the collectives on every rank",
        repaired: "\
ranks 2
all_reduce world count=8
sync
host_barrier world",
        ..DEAD
    },
    Topic {
        name: "order-inversion",
        sort: "cause",
        summary: "ranks issued calls on two groups in opposite orders, and got away with it",
        text: "\
This is a warning: the job is still healthy, and nobody is a culprit. It finished because the two
kernels ran side by side, which NCCL does not promise. See `collcheck explain concurrency`.",
        ..CONCURRENT
    },
    Topic {
        name: "call-sites",
        sort: "cause",
        summary: "calls that matched came from different lines",
        text: "\
This is a warning. The calls agree in kind and size, so NCCL pairs them, but the ranks may have meant
different tensors, and then the results are wrong with no error. In a schedule a `tag` says what is meant.",
        faulty: "\
ranks 3
on 0, 1 { all_reduce world count=1 tag=loss; all_reduce world count=1 tag=norm }
on 2 { all_reduce world count=1 tag=norm; all_reduce world count=1 tag=loss }",
        repair: "Take one path through the calls on every rank",
        repaired: "\
ranks 3
all_reduce world count=1 tag=loss
all_reduce world count=1 tag=norm",
        ..DEAD
    },
];
