"""The part of a recording that can be judged when ranks were cut short.

A rank that was stopped would have made more calls, so none may be blamed for waiting on it.
"""

from collections import Counter, defaultdict
from typing import NamedTuple


class Meeting(NamedTuple):
    """The k-th calls of these ranks on one channel belong together."""

    channel: object
    ranks: tuple[int, ...]


class Step(NamedTuple):
    text: str
    meetings: tuple[Meeting, ...] = ()


def consistent_prefix(programs: list[list[Step]], cut: set[int]) -> list[list[Step]]:
    """Ends each rank before its first call whose counterpart a cut rank lacks. It is then cut too."""
    # For each meeting of each channel, the step at which each rank comes to it.
    visits: dict[tuple[Meeting, int], dict[int, int]] = defaultdict(dict)
    for rank, steps in enumerate(programs):
        seen: Counter[Meeting] = Counter()
        for index, step in enumerate(steps):
            for meeting in step.meetings:
                visits[meeting, seen[meeting]][rank] = index
                seen[meeting] += 1
    lengths, cut = [len(steps) for steps in programs], set(cut)
    has_changed = True
    while has_changed:
        has_changed = False
        # Backwards, since a cut mostly takes earlier calls with it.
        for (meeting, _), indices in reversed(visits.items()):
            if any(rank in cut and indices.get(rank, lengths[rank]) >= lengths[rank] for rank in meeting.ranks):
                for rank, index in indices.items():
                    if index < lengths[rank]:
                        lengths[rank], has_changed = index, True
                        cut.add(rank)
    return [steps[:length] for steps, length in zip(programs, lengths, strict=True)]
