"""Memory in many pieces, such as some columns of a matrix.

A schedule names it by one range from its first byte to its last, which keeps the schedule small. Where that
range would meet work of another stream which the pieces themselves do not meet, each piece is written out.
"""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator

from ..events import Access, Event, Launch, Note, Pieces, Region, Spawn, SpawnEnd

_MOST_PIECES = 1 << 16
_TOO_MANY = (
    f"this uses memory in over {_MOST_PIECES:,} pieces, between which other work runs; record a smaller model"
)

_Change = Callable[[Region, object, bool], list[Region]]


def without_pieces(log: list[Event]) -> list[Event]:
    """The same events, with plain ranges."""
    # By block: each region, with what orders the work on it, and whether that writes.
    uses: dict[int, set[tuple[Region, object, bool]]] = defaultdict(set)

    def collect(region: Region, lane: object, is_write: bool) -> list[Region]:
        uses[region.block].add((region, lane, is_write))
        return []

    blocks = {it.block for event in log for it in _regions(event) if it.pieces}
    if not blocks:
        return log
    for event, thread in _with_threads(log):
        if any(it.block in blocks for it in _regions(event)):
            _changed(event, thread, collect)
    spelled = {region for block in blocks for region in _between_others(uses[block])}

    def plain(region: Region, *_: object) -> list[Region]:
        if region not in spelled:
            return [region._replace(pieces=None)]
        return [] if _is_too_large(region) else [Region(region.block, *run) for run in _runs(region)]

    events: list[Event] = []
    for event, thread in _with_threads(log):
        pieced = [it for it in _regions(event) if it.pieces]
        if isinstance(event, Access | Launch) and any(it in spelled and _is_too_large(it) for it in pieced):
            events.append(Note(event.at, _TOO_MANY, is_gap=True))
        events.append(_changed(event, thread, plain) if pieced else event)
    return events


def _with_threads(log: list[Event]) -> Iterator[tuple[Event, str | None]]:
    thread = None
    for event in log:
        thread = event.thread if isinstance(event, Spawn) else None if isinstance(event, SpawnEnd) else thread
        yield event, thread


def _regions(event: Event) -> tuple[Region, ...]:
    if isinstance(event, Access):
        return event.reads + event.writes
    calls = event.calls if isinstance(event, Launch) else ()
    return tuple(it for call in calls for it in (call.input, call.output, *call.reads, *call.writes) if it)


def _changed(event: Event, thread: str | None, change: _Change) -> Event:
    def each(regions: tuple[Region, ...], lane: object, is_write: bool) -> tuple[Region, ...]:
        return tuple(new for region in regions for new in change(region, (lane, thread), is_write))

    if isinstance(event, Access):
        reads, writes = each(event.reads, event.stream, False), each(event.writes, event.stream, True)
        return event._replace(reads=reads, writes=writes)
    if not isinstance(event, Launch):
        return event
    lane, calls = (event.group, event.pair) if event.work else event.stream, []
    for call in event.calls:
        # A call's own input and output are one range each, and stay as they are.
        for region, is_write in ((call.input, False), (call.output, True)):
            each((region,) if region else (), lane, is_write)
        calls.append(call._replace(reads=each(call.reads, lane, False), writes=each(call.writes, lane, True)))
    return event._replace(calls=tuple(calls))


def _between_others(uses: set[tuple[Region, object, bool]]) -> Iterator[Region]:
    """Those in pieces whose whole range would race with a use that has no byte in common with them."""
    lanes = {lane for _, lane, _ in uses}
    rivals = {lane: [use for use in uses if use[1] != lane] for lane in lanes}
    for region, lane, is_write in uses:
        if region.pieces and any(
            (is_write or other_writes)
            and other.start < region.end
            and region.start < other.end
            and not any(_has_any(region.pieces, *run) for run in itertools.islice(_runs(other), _MOST_PIECES))
            for other, _, other_writes in rivals[lane]
        ):
            yield region


def _is_too_large(region: Region) -> bool:
    return region.pieces is not None and region.pieces.total > _MOST_PIECES


def _runs(region: Region) -> Iterator[tuple[int, int]]:
    return region.pieces.each() if region.pieces else iter([(region.start, region.end)])


def _has_any(pieces: Pieces, start: int, end: int) -> bool:
    """Whether any of these bytes is in a piece."""
    runs, repeats = pieces
    if not repeats:
        first = bisect.bisect_right(runs, start, key=lambda run: run[1])
        return first < len(runs) and runs[first][0] < end
    inner, (stride, count) = Pieces(runs, repeats[:-1]), repeats[-1]
    copies = range(
        max(0, (start - inner.end) // stride + 1), min(count, (end - 1 - runs[0][0]) // stride + 1)
    )
    return any(_has_any(inner, start - k * stride, end - k * stride) for k in copies)
