"""One rank's segments as one list of events, in which other threads are spawned and joined."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator

from ..events import Event, Join, Joined, Late, Launch, Log, Note, Segment, Shared, Spawn, SpawnEnd

_MOST_THREADS = 60


def in_order(log: Log) -> list[Event]:
    """Each segment of another thread is spawned right after the last of the main thread's that it follows."""
    heads = {number: event for number, event in log if isinstance(event, Segment)}
    bodies = _bodies(log)
    # By segment: the main thread's that it is written after, and the spawned ones that it ends with.
    anchors: dict[int, int] = {}
    lasts: dict[int, set[int]] = {}
    written: dict[int, list[Event]] = defaultdict(list)
    joined: set[int] = set()

    def name(number: int) -> str:
        return f"{re.sub(r'[^A-Za-z0-9]+', '_', heads[number].thread or '')}_{number}"

    for number, head in sorted(heads.items()):
        earlier = {last for other in head.after for last in lasts.get(other, ())}
        if head.thread is None:
            anchors[number] = number
            written[number] += [Join(name(other)) for other in sorted(earlier - joined)] + bodies[number]
            joined |= earlier
            continue
        anchors[number] = max((anchors.get(other, -1) for other in head.after), default=-1)
        lasts[number] = earlier
        if any(not isinstance(event, Note | Shared) for event in bodies[number]):
            joins = [Join(name(other)) for other in sorted(earlier)]
            written[anchors[number]] += [Spawn(name(number)), *joins, *bodies[number], SpawnEnd()]
            lasts[number] = {number}
        else:
            written[anchors[number]] += bodies[number]
    return list(_within_limit([event for _, events in sorted(written.items()) for event in events]))


def _within_limit(events: list[Event]) -> Iterator[Event]:
    """Joins the threads that nothing has joined, where there would be more than a schedule can have."""
    # Each of those, with the others that it has joined.
    running: dict[str, set[str]] = {}
    inside, has_taken_over = None, False
    for event in events:
        if isinstance(event, Spawn):
            if len(running) == _MOST_THREADS:
                yield Note(
                    "", f"more than {_MOST_THREADS} threads use the GPU and are not joined", is_gap=True
                )
                yield from map(Join, running)
                running = {}
            inside, has_taken_over = event.thread, False
            running[inside] = set()
        elif isinstance(event, SpawnEnd):
            inside = None
        elif isinstance(event, Join) and event.thread in running:
            if inside is None:
                for thread in running.pop(event.thread):
                    running.pop(thread, None)
            elif has_taken_over:
                running[inside] |= {event.thread, *running[event.thread]}
            else:
                running[inside] |= running.pop(event.thread)
                has_taken_over = True
        yield event


def _bodies(log: Log) -> dict[int, list[Event]]:
    """By segment, with what was reported late in its place."""
    own: dict[int, list[Event]] = defaultdict(list)
    late: dict[tuple[int, int], list[Event]] = defaultdict(list)
    for number, event in log:
        if isinstance(event, Late):
            for place, each in event.events:
                late[place].append(each)
        elif not isinstance(event, Segment):
            own[number].append(event)
    bodies: dict[int, list[Event]] = defaultdict(list)
    for number in {*own, *(number for number, _ in late)}:
        events = own[number]
        for position, (event, after) in enumerate(itertools.zip_longest(events, events[1:])):
            # A Gloo call that is waited for at once is a blocking one.
            if isinstance(event, Launch) and isinstance(after, Joined):
                event = event._replace(work=None)
            bodies[number] += [*late.get((number, position), ()), event]
        bodies[number] += late.get((number, len(events)), ())
    return bodies
