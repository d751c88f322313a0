"""The answers to `query` and `is_completed`.

A yes orders the host after the work, as a wait would. So the first answer is no, unless the host has already
waited for that work: a script that only looks once must not be held to a wait that it never makes.
"""

import itertools
from collections import defaultdict

from ..events import Order, gpu_prefix

# For each stream or communicator, the number of the last of its work that is over by then.
_Clock = dict[str, int]

_numbers = itertools.count(1)
_host: _Clock = {}
# At the end of each stream's or communicator's work.
_lanes: dict[str, _Clock] = defaultdict(dict)
_events: dict[str, _Clock] = {}
# The events and streams of which the answer has been no.
_asked: set[str] = set()


def _merge(clock: _Clock, other: _Clock) -> None:
    clock.update({lane: number for lane, number in list(other.items()) if number > clock.get(lane, 0)})


def _unawaited(clock: _Clock) -> _Clock:
    return {lane: number for lane, number in list(clock.items()) if number > _host.get(lane, 0)}


def note_work(lane: str) -> None:
    _lanes[lane][lane] = next(_numbers)


def note_launch(lane: str, stream: str, event: str | None = None) -> None:
    """A call on the communicator `lane`, which runs its calls in turn. Without an event, the stream waits."""
    _merge(_lanes[lane], _lanes[stream])
    note_work(lane)
    if event:
        _events[event] = _unawaited(_lanes[lane])
    else:
        _merge(_lanes[stream], _lanes[lane])
        _asked.discard(stream)


def note_order(order: Order) -> None:
    event, stream = order.event or "", order.stream or ""
    match order.verb:
        case "record":
            _events[event] = _unawaited(_lanes[stream])
        case "wait":
            _merge(_lanes[stream], _events.get(event, {}))
            _asked.discard(stream)
        case "sync":
            _merge(_host, _lanes[stream])
        case "sync_event":
            _merge(_host, _events.get(event, {}))
        case "sync_device":
            for lane, clock in list(_lanes.items()):
                if gpu_prefix(lane) == gpu_prefix(stream):
                    _merge(_host, clock)


def may_say_yes(name: str) -> bool:
    """Of an event or a stream."""
    if name in _asked or not _unawaited(_events[name] if name in _events else _lanes[name]):
        return True
    _asked.add(name)
    return False
