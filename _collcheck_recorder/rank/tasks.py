"""Work that cannot finish yet, because its data has not arrived.

A GPU's host runs ahead of its kernels. Ours waits for data as soon as it is asked to, which is simpler,
until no rank can go on. Then it runs ahead too, and puts off each operator that needs the missing data.
So the script never sees a made-up value: a read by the host waits for the real one.
"""

from collections import deque
from collections.abc import Callable, Iterable

from . import link
from .memory import Span
from .patch import unobserved

# CUDA's launch queue holds the host at about this depth too.
_MOST_OVERDUE = 1000

unfinished: dict["Task", None] = {}
_overdue: dict["Task", None] = {}
_ready: deque["Task"] = deque()
_is_draining = False


class Task:
    """It starts after the earlier tasks that it conflicts with. `start` must lead to `finish`."""

    def __init__(self, reads: list[Span], writes: list[Span], start: Callable[["Task"], None]) -> None:
        self.start: Callable[[Task], None] | None = start
        self.is_done = False
        self._followers: list[Task] = []
        self._blocks = {span.block for span in reads + writes}
        with link.lock:
            blockers = conflicts(reads, writes)
            self._blockers_left = len(blockers)
            for blocker in blockers:
                blocker._followers.append(self)
            for is_write, spans in ((False, reads), (True, writes)):
                for span in spans:
                    span.block.claims.append((self, span, is_write))
            unfinished[self] = None
            if any(blocker in _overdue for blocker in blockers):
                _overdue[self] = None
            if not blockers:
                _ready.append(self)
                _drain()

    def finish(self) -> None:
        self.is_done = True
        del unfinished[self]
        _overdue.pop(self, None)
        for block in self._blocks:
            block.claims = [claim for claim in block.claims if claim[0] is not self]
        for follower in self._followers:
            follower._blockers_left -= 1
            if not follower._blockers_left:
                _ready.append(follower)
        self._blocks, self._followers = set(), []
        _drain()


def _drain() -> None:
    global _is_draining
    if _is_draining:
        return
    _is_draining = True
    try:
        with unobserved():
            while _ready:
                task = _ready.popleft()
                start, task.start = task.start, None
                if start is not None:
                    start(task)
    finally:
        _is_draining = False


def conflicts(reads: list[Span], writes: list[Span]) -> set[Task]:
    return {
        task
        for is_write, spans in ((False, reads), (True, writes))
        for span in spans
        for task, claimed, is_written in span.block.claims
        if (is_write or is_written) and span.overlaps(claimed)
    }


def complete(tasks: Iterable[Task], what: str = "data") -> None:
    """Waits as a GPU's host would."""
    if link.is_rank:
        for task in list(tasks):
            link.wait(lambda task=task: task.is_done, what, soft=False)  # type: ignore[misc]


def try_to_complete(tasks: Iterable[Task]) -> bool:
    """Waits where a GPU's host would not, so only while some rank can go on."""
    left = [task for task in tasks if not task.is_done]
    if not left or not link.is_rank:
        return True
    link.pump()
    if not any(task in _overdue for task in left):
        link.wait(lambda: all(task.is_done for task in left), "data", soft=True)
    left = [task for task in left if not task.is_done]
    _overdue.update(dict.fromkeys(left))
    link.wait(lambda: len(_overdue) <= _MOST_OVERDUE, "room in the launch queue", soft=False)
    return all(task.is_done for task in left)
