"""What a rank reports of its own run. Nothing here knows PyTorch or the schedule language."""

import functools
import itertools
import linecache
import math
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

MAIN_STREAM = "main"
MOST_CODE_CHARACTERS = 160


class Frame(NamedTuple):
    # Where the file is, and what reports call it.
    path: str
    file: str
    line: int
    function: str
    is_library: bool
    # Whether its file only passes calls on.
    is_wrapper: bool


class Stack(NamedTuple):
    """It comes before the first event whose `at` has its number."""

    number: int
    # Outermost first.
    frames: tuple[Frame, ...]
    at: str


class Site(str):
    """An `at`, such as `train.py:42: loss.backward()`, that knows how the script got there."""

    __slots__ = ("module", "stack", "step")
    stack: int
    step: int | None
    module: str | None

    def __reduce__(self) -> tuple[Any, ...]:
        return site_at, (str(self), self.stack, self.step, self.module)


@functools.lru_cache(1 << 16)
def site_at(text: str, stack: int, step: int | None, module: str | None) -> Site:
    """Events share their sites, also across ranks."""
    site = Site(text)
    site.stack, site.step, site.module = stack, step, module
    return site


class Pieces(NamedTuple):
    """Ranges of bytes, in order. Each `(stride, count)` repeats all that comes before it."""

    runs: tuple[tuple[int, int], ...]
    repeats: tuple[tuple[int, int], ...]

    @property
    def end(self) -> int:
        return self.runs[-1][1] + sum(stride * (count - 1) for stride, count in self.repeats)

    @property
    def total(self) -> int:
        return len(self.runs) * math.prod(count for _, count in self.repeats)

    def each(self) -> Iterator[tuple[int, int]]:
        shifts = (range(0, stride * count, stride) for stride, count in self.repeats)
        for shift in map(sum, itertools.product(*shifts)):
            yield from ((start + shift, end + shift) for start, end in self.runs)


class Region(NamedTuple):
    """Bytes of one allocation. A rank never uses a block's number again."""

    block: int
    start: int
    end: int
    # Which of them, if not all.
    pieces: Pieces | None = None


class Group(NamedTuple):
    """One backend of a process group. Ranks meet only if all of this is equal."""

    backend: Literal["nccl", "gloo", "fake"]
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
    # The GPU, and on how many others the rank has used the group before. Each has a communicator.
    gpu: int = 0
    nth: int = 0
    # For a batch, the events that the communicator's stream waits for in place of the caller's stream.
    after: tuple[str, ...] | None = None
    # The graph that captures it.
    graph: str | None = None
    # In a compiled backward graph: what tells that from other graphs, and how many calls it has made before.
    compiled: tuple[str, int] | None = None


class Access(NamedTuple):
    """Work on memory that communication, another stream or the host also uses."""

    at: str
    # None for the host.
    stream: str | None
    reads: tuple[Region, ...]
    writes: tuple[Region, ...]


class Lifetime(NamedTuple):
    at: str
    verb: Literal["alloc", "free", "record_stream"]
    block: int
    # Or the event of a launch, for the stream that it runs on.
    stream: str


class Place(NamedTuple):
    """A point in a rank's run, after so many events of a segment."""

    segment: int
    position: int


class Late(NamedTuple):
    """What turns out to matter only after it has happened."""

    events: tuple[tuple[Place, "Access | Lifetime | Note | Created"], ...]


class Shared(NamedTuple):
    """From here on, the work on a block is reported."""

    block: int
    name: str
    dtype: str


class StreamMade(NamedTuple):
    at: str
    stream: str


class Segment(NamedTuple):
    """The first event of a stretch of one thread, in which it neither waits for nor wakes another."""

    # None for the main thread.
    thread: str | None
    # The segments that are over before it begins.
    after: tuple[int, ...]


class Spawn(NamedTuple):
    """Another thread makes the events up to the next `SpawnEnd`."""

    thread: str


class SpawnEnd(NamedTuple):
    pass


class Join(NamedTuple):
    thread: str


class Order(NamedTuple):
    at: str
    verb: Literal["record", "wait", "sync", "sync_event", "sync_device"]
    event: str | None = None
    # For `sync_device`, the GPU's default stream.
    stream: str | None = None


class GraphStep(NamedTuple):
    at: str
    verb: Literal["begin_capture", "end_capture", "replay", "destroy_graph"]
    graph: str
    stream: str | None = None
    # For `begin_capture`, whether NCCL's `GRAPH_MIXING_SUPPORT` and `GRAPH_STREAM_ORDERING` are on.
    mixing: bool | None = None
    ordering: bool | None = None


class Window(NamedTuple):
    at: str
    verb: Literal["register", "deregister"]
    group: Group
    gpu: int
    block: int
    size_bytes: int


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
    # Where an eager communicator is made.
    gpu: int = 0
    # The group that `shrink` is called on, and whether its work is stopped first.
    shrunk_from: Group | None = None
    is_aborting: bool = False
    # Whether an eager communicator is made in the background, until its first use waits for it.
    is_nonblocking: bool = False


class Destroyed(NamedTuple):
    at: str
    group: Group


class Aborted(NamedTuple):
    at: str
    # All are stopped before any is waited for.
    groups: tuple[Group, ...]
    # Those of them whose data crosses no network.
    without_network: tuple[Group, ...]


class Note(NamedTuple):
    """Something that limits what the recording shows. One is reported for each text."""

    at: str
    text: str
    # Whether calls are missing because of it, so that the verdict cannot be `safe`.
    is_gap: bool = False


_Threads = Segment | Spawn | SpawnEnd | Join
_Memory = Access | Lifetime | Late | Shared | Window
_Names = Stack | StreamMade
_Groups = Created | Destroyed | Aborted
Event = Launch | _Names | _Memory | Order | GraphStep | Joined | _Groups | Note | _Threads
# A rank's events, each with its segment.
Log = list[tuple[int, Event]]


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


def code_at(path: str, line: int) -> str:
    return linecache.getline(path, line).strip()[:MOST_CODE_CHARACTERS]


def gpu_prefix(stream: str) -> str:
    """Such as `gpu3_`. The streams of the rank's own GPU have none."""
    return stream[: stream.index("_") + 1] if stream.startswith("gpu") else ""
