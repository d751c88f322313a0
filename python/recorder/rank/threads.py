"""What orders one thread's calls before another's: starts, joins, and what Python hands between threads.

A plain lock orders nothing, since another run may take it in another order.
"""

import concurrent.futures
import queue
import sys
import threading
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from . import link
from .patch import Function, wrap


class _Token(NamedTuple):
    """Stands for all that a thread has done up to the end of a segment."""

    strand: link.Strand
    segment: int
    clock: dict[link.Strand, int]


def release() -> _Token:
    link.place()
    return _Token(link.own.strand, link.begin_segment(), link.own.strand.clock)


def acquire(*tokens: _Token | None) -> None:
    """From here on, this thread follows what these stand for."""
    strand = link.own.strand
    if new := [token for token in tokens if token and not strand.follows({token.strand: token.segment})]:
        clock = dict(strand.clock)
        for token in new:
            for other, segment in (*token.clock.items(), (token.strand, token.segment)):
                clock[other] = max(segment, clock.get(other, segment))
        strand.clock = clock
        link.begin_segment(*(token.segment for token in new))


def _tokens(owner: object) -> deque[_Token]:
    return vars(owner).setdefault("_collcheck", deque())  # type: ignore[no-any-return]


def _hand_over(owner: type, giving: tuple[str, ...], taking: tuple[str, ...]) -> None:
    """For a flag: whoever finds it set follows whoever set it last."""
    for name in giving:

        @wrap(owner, name)
        def _(old: Function, self: Any, *args: Any, **kwargs: Any) -> Any:
            self._collcheck_token = release()
            return old(self, *args, **kwargs)

    for name in taking:

        @wrap(owner, name)
        def _(old: Function, self: Any, *args: Any, **kwargs: Any) -> Any:
            try:
                return old(self, *args, **kwargs)
            finally:
                acquire(getattr(self, "_collcheck_token", None))


def _pass_items(owner: type, putting: tuple[str, ...], getting: tuple[str, ...]) -> None:
    """For a queue: the k-th to take follows the k-th to put."""
    for name in putting:

        @wrap(owner, name)
        def _(old: Function, self: Any, *args: Any, **kwargs: Any) -> Any:
            _tokens(self).append(token := release())
            try:
                return old(self, *args, **kwargs)
            except queue.Full:
                _tokens(self).remove(token)
                raise

    for name in getting:

        @wrap(owner, name)
        def _(old: Function, self: Any, *args: Any, **kwargs: Any) -> Any:
            item = old(self, *args, **kwargs)
            if tokens := _tokens(self):
                acquire(tokens.popleft())
            return item


def _gather(owner: type, arriving: str, leaving: str) -> None:
    """Whoever leaves follows the last arrival of each thread."""

    @wrap(owner, leaving)
    def _(old: Function, self: Any, *args: Any, **kwargs: Any) -> Any:
        result = old(self, *args, **kwargs)
        acquire(*list(vars(self).get("_collcheck_arrivals", {}).values()))
        return result

    @wrap(owner, arriving)
    def _(old: Function, self: Any, *args: Any, **kwargs: Any) -> Any:
        vars(self).setdefault("_collcheck_arrivals", {})[link.own.strand] = release()
        return old(self, *args, **kwargs)


class _SimpleQueue(queue.SimpleQueue):  # type: ignore[type-arg]
    """The type itself cannot be changed."""

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        # By this frame, `patience` knows an idle worker of a pool.
        return super().get(block, timeout)


class _Condition(threading.Condition):
    """One that the script makes. Python's own are parts of the other things here."""


class _Semaphore(threading.Semaphore):
    """Likewise. A pool's says only that some worker is idle.

    Whoever acquires it follows each thread's last release. But a thread that gives back what it took has used
    it as a lock, and is followed only by those that follow its taking.
    """

    def acquire(self, *args: Any, **kwargs: Any) -> bool:
        if not super().acquire(*args, **kwargs):
            return False
        strand, releases = link.own.strand, list(vars(self).get("_collcheck_releases", {}).values())
        acquire(*(token for token, taking in releases if strand.follows(taking)))
        vars(self).setdefault("_collcheck_takings", {})[strand] = {strand: link.place().segment}
        return True

    __enter__ = acquire

    def release(self, n: int = 1) -> None:
        taking = vars(self).get("_collcheck_takings", {}).pop(link.own.strand, {})
        vars(self).setdefault("_collcheck_releases", {})[link.own.strand] = release(), taking
        super().release(n)


class _BoundedSemaphore(_Semaphore, threading.BoundedSemaphore):
    pass


def _for_the_script(owner: type, watched: type) -> None:
    @wrap(owner, "__init__")
    def _(old: Function, self: Any, *args: Any, **kwargs: Any) -> None:
        old(self, *args, **kwargs)
        maker = sys._getframe(2).f_globals.get("__name__", "").partition(".")[0]
        if type(self) is owner and maker not in sys.stdlib_module_names - {"__main__"}:
            self.__class__ = watched


def install() -> None:
    link.place()

    @wrap(threading.Thread, "start")
    def _(old: Function, thread: Any) -> None:
        thread._collcheck_token = release()
        old(thread)

    @wrap(threading.Thread, "_bootstrap_inner")
    def _(old: Function, thread: Any) -> None:
        thread._collcheck_strand, link.own.strand.name = link.own.strand, thread.name
        acquire(thread._collcheck_token)
        old(thread)

    is_alive = threading.Thread.is_alive
    for name in ("join", "is_alive"):

        @wrap(threading.Thread, name)
        def _(old: Function, thread: Any, *args: Any, **kwargs: Any) -> Any:
            result = old(thread, *args, **kwargs)
            if hasattr(thread, "_collcheck_strand") and not is_alive(thread):
                strand = thread._collcheck_strand
                acquire(_Token(strand, strand.segment, strand.clock))
            return result

    @wrap(concurrent.futures, "wait")
    def _(old: Function, *args: Any, **kwargs: Any) -> Any:
        result = old(*args, **kwargs)
        acquire(*(getattr(future, "_collcheck_token", None) for future in result.done))
        return result

    @wrap(concurrent.futures, "as_completed")
    def _(old: Function, *args: Any, **kwargs: Any) -> Iterator[Any]:
        for future in old(*args, **kwargs):
            acquire(getattr(future, "_collcheck_token", None))
            yield future

    future = concurrent.futures.Future
    _hand_over(future, ("set_result", "set_exception"), ("result", "exception", "done"))
    _hand_over(threading.Event, ("set",), ("wait", "is_set"))
    _hand_over(_Condition, ("notify",), ("wait", "__enter__"))
    _pass_items(queue.Queue, ("put",), ("get",))
    _pass_items(_SimpleQueue, ("put", "put_nowait"), ("get", "get_nowait"))
    _gather(queue.Queue, "task_done", "join")
    _gather(threading.Barrier, "wait", "wait")
    _for_the_script(threading.Condition, _Condition)
    _for_the_script(threading.Semaphore, _Semaphore)
    _for_the_script(threading.BoundedSemaphore, _BoundedSemaphore)
    queue.SimpleQueue = _SimpleQueue  # type: ignore[misc]
