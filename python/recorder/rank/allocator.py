"""The lives of allocations, by the rules of PyTorch's caching allocator (`CUDACachingAllocator.cpp`).

A block belongs to the stream that was current when it was allocated. Once the host lets go of it, the next
allocation on that stream can have its memory, unless `record_stream` has named the streams that still use it.

So a free is reported where that stream next works on a newer block, whatever its size. FSDP counts on that:
it frees gradients that another stream reads, and waits for that stream before it allocates again.

A capture allocates from a pool of its own, by the same rules, and each replay repeats its frees.
"""

import itertools
import sys
import threading
from collections import defaultdict, deque
from typing import Any, NamedTuple

from ..events import MAIN_STREAM, Late, Lifetime, Note, Place, Region
from . import captures, devices, link, site


class _Heap(NamedTuple):
    """Blocks that can be given each other's memory."""

    stream: str | None
    # A graph's name, a `MemPool`'s id, or None.
    pool: object


class Free(NamedTuple):
    # Blocks from this number on are newer.
    number: int
    # Those that have yet to be reported.
    events: list[Lifetime | Note]

    def report(self) -> None:
        for event in self.events:
            _reported_lines.add(event.at)
            link.log(event)
        self.events.clear()


class _Own(threading.local):
    def __init__(self) -> None:
        # Up to where each heap's stream works on memory that has been freed.
        self.released: dict[_Heap, Place] = {}
        # The `MemPool`s that `use_mem_pool` has named, the innermost last.
        self.pools: list[Any] = []


own = _Own()
_numbers = itertools.count()
_unreported: dict[tuple[link.Strand, _Heap], deque[Free]] = defaultdict(deque)
_reported_lines: set[str] = set()
# The streams that the script's own code has made.
scripts_streams: set[str] = set()
# Works that have been waited for, and hold their outputs for as long as the script holds them.
_holders: deque[Any] = deque()
_MOST_SWEPT = 16
_UNORDERED_THREADS = (
    "the end of a tensor cannot be checked if threads use it on other streams in no set order"
)
# By the bytes that they use: the place and the line of the last one. The oldest comes first.
Accesses = dict[tuple[Region, ...], tuple[Place, str]]


class Block:
    __slots__ = (
        "address",
        "allocation",
        "claims",
        "device",
        "earlier",
        "escaped",
        "graph",
        "heap",
        "is_pinned",
        "is_shared",
        "last_use",
        "maker",
        "number",
        "overwritten_at",
        "recorded",
        "strangers",
        "stream",
        "unawaited",
        "users",
    )

    def __init__(self, device: int | None) -> None:
        # The GPU's index, or None for the host's memory.
        self.device = device
        self.is_pinned = False
        # Weak references to NumPy's arrays on it, whose uses cannot be seen.
        self.escaped: tuple[Any, ...] = ()
        # The unfinished tasks that use it, each with its span and whether it writes.
        self.claims: list[tuple[Any, Any, bool]] = []
        # Events that C++ waits for out of our sight, before it touches their spans.
        self.unawaited: list[tuple[str, Any]] = []
        self.allocate()

    def allocate(self) -> None:
        self.number = next(_numbers)
        self.is_shared = False
        # By stream and whether they write: the accesses that have not been reported.
        self.earlier: dict[tuple[str, bool], Accesses] = {}
        self.stream = None if self.device is None else devices.stream(self.device)
        # The graph in whose capture it was allocated, and the `Address` by which graphs know it.
        self.graph = captures.graph_of(self.stream)
        self.address: Any = None
        # The replay of another graph of its pool, if that was the last that may have written here.
        self.overwritten_at: str | None = None
        self.heap = _Heap(self.stream, self.graph or (own.pools[-1].id if own.pools else None))
        self.maker = link.own.strand
        # For each thread that has used it, the segment in which it last did.
        self.users: dict[link.Strand, int] = {}
        self.last_use: Place | None = None
        # How many uses on other streams its own may not have waited for.
        self.strangers = 0
        self.recorded: tuple[str, ...] = ()
        reused = own.released.get(self.heap)
        self.allocation = reused and (reused, site.here())

    def record_stream(self, stream: str) -> None:
        if stream != self.stream and stream not in self.recorded:
            self.recorded += (stream,)

    def free(self) -> None:
        if self.stream is None or not link.is_rank:
            return
        if self.graph and (self.recorded or captures.graph_of(self.stream) != self.graph):
            # Its graph gives the memory to nothing else.
            return
        strand = link.own.strand
        if self.strangers:
            self._queue_free(self.stream)
        last = self.last_use
        if self.is_shared or any(user is not strand for user in self.users):
            last = link.place()
        if last and not self.graph and (capture := captures.streams.get(self.stream)):
            last = capture.place if capture.strand is strand else None
        if last and strand.follows(self.users):
            own.released[self.heap] = max(last, own.released.get(self.heap, last))

    __del__ = free

    def _queue_free(self, stream: str) -> None:
        at = site.here()
        events: list[Lifetime | Note] = [Lifetime("", "record_stream", self.number, s) for s in self.recorded]
        events.append(Lifetime(at, "free", self.number, stream))
        if self.graph:
            # For the next replay.
            events.append(Lifetime(at, "alloc", self.number, stream))
        # Which thread lets go last can differ from run to run, so it is one that follows all uses.
        strand = next((each for each in (link.own.strand, *self.users) if each.follows(self.users)), None)
        if strand and not captures.streams and not strand.follows({self.maker: self.maker.segment}):
            # The thread that allocated it may allocate again at any moment.
            place = Place(strand.segment, strand.position)
            link.log(Late(tuple((place, event) for event in events)), may_send=False)
            return
        free = Free(next(_numbers), events if strand else [Note(at, _UNORDERED_THREADS, is_gap=True)])
        _unreported[strand or link.own.strand, self.heap].append(free)
        if self.address and not self.graph:
            self.address.free = free

    def note_use(self, stream: str) -> bool:
        """Whether it may be unordered with the work on the block's own stream."""
        strand, graph = link.own.strand, captures.graph_of(stream)
        self.users[strand] = strand.segment
        frees = _unreported.get((strand, self.heap))
        if frees and (graph == self.graph if self.graph else not captures.streams):
            while frees and frees[0].number < self.number:
                frees.popleft().report()
            if not frees:
                del _unreported[strand, self.heap]
        # A graph can be replayed on any stream.
        if stream == self.stream and graph == self.graph:
            return False
        self.strangers += 1
        if self.allocation and self.stream:
            # It counts from the last work on any memory that it can have been given.
            place, at = self.allocation
            link.log(Late(((place, Lifetime(at, "alloc", self.number, self.stream)),)))
            self.allocation = None
        return True


def next_number() -> int:
    return next(_numbers)


def before_work() -> None:
    sweep()
    if not captures.streams:
        link.own.strand.last_work = next(_numbers), link.place()


def end_capture(graph: str) -> None:
    """All its streams have joined, so the frees that are left cannot race."""
    for key in [key for key in list(_unreported) if key[1].pool == graph]:
        del _unreported[key]
    own.released = {heap: place for heap, place in list(own.released.items()) if heap.pool != graph}


def finish() -> None:
    """Reports the frees after which this run allocates nothing on their streams, though a longer one would.

    They stand at the thread's last work. A library is trusted to wait before it allocates on its own streams.
    """
    for (strand, heap), frees in list(_unreported.items()):
        if strand.last_work and (heap.stream in scripts_streams or heap.stream == MAIN_STREAM):
            number, end = strand.last_work
            # Those after the last work are the end of the script's own variables.
            left = [free.events for free in list(frees) if free.number < number and free.events]
            new = [events for events in left if events[-1].at not in _reported_lines]
            link.log(Late(tuple((end, event) for events in new for event in events)))


def hold_while_referenced(work: Any) -> None:
    _holders.append(work)


def sweep() -> None:
    """Lets go of the outputs of works that the script has let go of. The works themselves are never freed."""
    for _ in range(min(len(_holders), _MOST_SWEPT)):
        with link.lock:
            # The list of all works, ours, and the argument.
            if _holders and sys.getrefcount(_holders[-1]) <= 3:
                _holders.pop().outputs = []
            else:
                _holders.rotate()
