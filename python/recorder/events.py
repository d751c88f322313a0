"""What a rank reports of its own run. Nothing here knows PyTorch or the schedule language."""

from typing import Literal, NamedTuple

MAIN_STREAM = "main"


class Region(NamedTuple):
    """Bytes of one allocation. A rank never uses a block's number again."""

    block: int
    start: int
    end: int


class Group(NamedTuple):
    """One backend of a process group. Ranks meet only if all of this is equal."""

    backend: Literal["nccl", "gloo"]
    # How many default groups the rank had destroyed before.
    epoch: int
    name: str
    members: tuple[int, ...]


class Call(NamedTuple):
    """One communication call, in the terms of the schedule language."""

    verb: str
    dtype: str
    # One count, or for the `_v` forms one for each member.
    counts: tuple[int, ...]
    recv_counts: tuple[int, ...] = ()
    op: str | None = None
    # The root or the peer, within the group.
    target: int | None = None
    input: Region | None = None
    output: Region | None = None
    # Memory that PyTorch copies to or from the call's own.
    reads: tuple[Region, ...] = ()
    writes: tuple[Region, ...] = ()
    tag: str | None = None
    # The `tag` argument of a send or recv, which NCCL ignores.
    user_tag: int = 0

    @property
    def is_message(self) -> bool:
        return self.verb in ("send", "recv")

    @property
    def signature(self) -> tuple[object, ...]:
        """What the calls that it meets must agree on."""
        if self.is_message:
            return self.dtype, self.counts
        if self.verb.startswith("all_to_all"):
            return "all_to_all", self.dtype
        return self.verb, self.dtype, self.counts, self.op, self.target


class Launch(NamedTuple):
    at: str
    group: Group
    calls: tuple[Call, ...]
    # The caller's current stream.
    stream: str
    # The event at its end, if it runs on the communicator's own stream.
    work: str | None
    # The peer, if it has a communicator of two ranks to itself.
    pair: int | None = None


class Access(NamedTuple):
    """Device work on memory that communication also uses."""

    at: str
    stream: str
    reads: tuple[Region, ...]
    writes: tuple[Region, ...]


class Shared(NamedTuple):
    """The first use of a block for communication."""

    block: int
    name: str
    # Its last uses until now, each with the number of events that came before it.
    earlier: tuple[tuple[int, Access], ...]


class Order(NamedTuple):
    at: str
    verb: Literal["record", "wait", "sync", "sync_event", "sync_device"]
    event: str | None = None
    stream: str | None = None


class Joined(NamedTuple):
    """The host waits for the Gloo call that is the event before this one."""


class Created(NamedTuple):
    """A call of `init_process_group`, `new_group` or `split_group`, by a member or not."""

    at: str
    group: Group
    desc: str | None
    # Whether the communicator is made now, and not on first use.
    eager: bool
    # The group whose communicator is split, with every member list that the call names.
    parent: Group | None = None
    request: tuple[tuple[int, ...], ...] = ()
    is_default: bool = False
    # Whether its name comes from the count that every rank must keep alike.
    is_counted: bool = False


class Destroyed(NamedTuple):
    at: str
    group: Group


class Note(NamedTuple):
    """Something that limits what the recording shows. One is reported for each text."""

    at: str
    text: str
    # Whether calls are missing because of it, so that the verdict cannot be `safe`.
    is_gap: bool = False


Event = Launch | Access | Shared | Order | Joined | Created | Destroyed | Note


class Ending(NamedTuple):
    """`stuck` waits for what no rank will send. `limit`, `timeout` and `stopped` could have gone on."""

    state: Literal["finished", "stuck", "failed", "unsupported", "limit", "timeout", "stopped"]
    at: str | None = None
    detail: str | None = None

    @property
    def is_cut_short(self) -> bool:
        return self.state not in ("finished", "stuck")


def place(at: str) -> str:
    """`train.py:42`, without the line's code."""
    return at.partition(": ")[0]
