"""Which communicators have work that the host has not waited for."""

from collections import Counter, defaultdict
from typing import NamedTuple

from .comms import Comm
from .stacks import Line

ON_ONE_NODE = (
    "a group was aborted whose ranks share a node, where NVLink or shared memory loses no data; "
    "if a network joins them in your job, record it with `--nodes`"
)

# For each communicator, how many of its launches are over.
_Clock = dict[str, int]


def _merged(*clocks: _Clock) -> _Clock:
    return {comm: max(each.get(comm, 0) for each in clocks) for clock in clocks for comm in clock}


class QuietAbort(NamedTuple):
    """An abort of a communicator on one node, whose calls the host has all waited for.

    The model takes any data to cross a network, where an abort can drop it. Within a node, what a finished
    kernel has sent is in its peer's memory. A `host_barrier` before the abort says so, and adds no wait,
    since an abort waits for its peers to leave. That holds only if every member's abort is such a one.
    """

    comm: Comm
    # How many are aborted together with it.
    among: int
    barrier: Line


def unmet(aborts: list[QuietAbort]) -> set[int]:
    """The ids of the barriers that some member lacks."""
    members = Counter((it.comm, it.among) for it in aborts)
    return {id(it.barrier) for it in aborts if members[it.comm, it.among] < len(it.comm.members)}


def without_unmet(bodies: list[list[Line]], aborts: list[QuietAbort]) -> list[list[Line]]:
    lacked = unmet(aborts)
    return [[line for line in body if id(line) not in lacked] for body in bodies] if lacked else bodies


class Flight:
    def __init__(self) -> None:
        # By communicator, the places of each launch's calls in their channels.
        self._launches: dict[str, list[list[object]]] = defaultdict(list)
        self._host: _Clock = {}
        self._streams: dict[str | None, _Clock] = defaultdict(dict)
        self._events: dict[str | None, _Clock] = defaultdict(dict)

    def launch(self, comm: str, stream: str, calls: list[object]) -> None:
        self._launches[comm].append(calls)
        self._streams[stream] = {**self._streams[stream], comm: len(self._launches[comm])}

    def is_idle(self, comm: str) -> bool:
        return self._host.get(comm, 0) == len(self._launches[comm])

    def destroy(self, comm: str) -> None:
        self._host[comm] = len(self._launches[comm])

    def order(self, verb: str, event: str | None, stream: str | None) -> None:
        match verb:
            case "record":
                self._events[event] = self._streams[stream]
            case "wait":
                self._streams[stream] = _merged(self._streams[stream], self._events[event])
            case "sync":
                self._host = _merged(self._host, self._streams[stream])
            case "sync_event":
                self._host = _merged(self._host, self._events[event])
            case "sync_device":
                self._host = {comm: len(launches) for comm, launches in self._launches.items()}

    def awaited_calls(self) -> set[object]:
        launches = (each[: self._host.get(comm, 0)] for comm, each in self._launches.items())
        return {call for each in launches for calls in each for call in calls}

    def leaving_behind(self, awaited: set[object]) -> list[str]:
        """The communicators on which one of those calls may not be over on this rank."""
        return [
            comm
            for comm, launches in self._launches.items()
            if any(call in awaited for calls in launches[self._host.get(comm, 0) :] for call in calls)
        ]
