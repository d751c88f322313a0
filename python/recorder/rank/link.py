"""The rank's end of its socket to the coordinator: events out, data both ways, and waiting."""

import itertools
import os
import select
import socket
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, NoReturn

from .. import wire
from ..events import Ending, Event, Late, Log, Note, Place, Segment, Site, StreamMade
from . import patience, site

# Guards all of the rank's state. It is not held while a thread waits.
lock = threading.RLock()
rank = ranks = 0
# False in a process that the rank has forked, such as a DataLoader's worker.
is_rank = False

_socket: socket.socket
_reader: wire.Reader
_unsent: Log = []
_segments = itertools.count()
_expected: dict[object, Callable[[Any], None]] = {}
_read = _releases = 0
# For each waiting thread, whether its wait is soft.
_waiters: dict[int, bool] = {}
_notes: set[str] = set()
_exit = os._exit


def connect(link: socket.socket, my_rank: int, world_size: int) -> None:
    global _socket, _reader, rank, ranks, is_rank
    link.set_inheritable(False)
    _socket, _reader, rank, ranks, is_rank = link, wire.Reader(link), my_rank, world_size, True
    os.register_at_fork(after_in_child=_disown)


def _disown() -> None:
    global is_rank, lock
    is_rank, lock = False, threading.RLock()
    _socket.close()


class Strand:
    """Where one thread is."""

    def __init__(self) -> None:
        # None for the main thread.
        self.name = None if threading.get_ident() == threading.main_thread().ident else "thread"
        self.segment, self.position = -1, 0
        # For each other thread, the last of its segments that this one follows.
        self.clock: dict[Strand, int] = {}
        # How many blocks there were at its last work on a GPU, and where that was.
        self.last_work: tuple[int, Place] | None = None

    def follows(self, segments: dict["Strand", int]) -> bool:
        return all(other is self or self.clock.get(other, -2) >= last for other, last in segments.items())


class _Own(threading.local):
    def __init__(self) -> None:
        self.strand = Strand()


own = _Own()


def begin_segment(*after: int) -> int:
    """Returns the one that ends. It sends nothing, since a finalizer may get here."""
    strand = own.strand
    before = strand.segment
    if is_rank:
        with lock:
            strand.segment, strand.position = next(_segments), 0
            _unsent.append((strand.segment, Segment(strand.name, (before, *after))))
    return before


def place() -> Place:
    strand = own.strand
    if strand.segment < 0:
        begin_segment()
    return Place(strand.segment, strand.position)


def log(event: Event, *, may_send: bool = True) -> None:
    """A finalizer may not send, since it can run in the middle of `send`."""
    if is_rank:
        with lock:
            for each in [each for _, each in event.events] if isinstance(event, Late) else [event]:
                _declare(getattr(each, "at", ""))
            _unsent.append((place().segment, event))
            own.strand.position += not isinstance(event, Late)
            if may_send and len(_unsent) > 1000:
                send()


def _declare(at: str) -> None:
    """Most stacks never lead to an event, so one is reported only with its first."""
    if isinstance(at, Site) and (stack := site.unreported.pop(at.stack, None)):
        _unsent.append((-1, stack))


def note_stream(stream: str) -> None:
    """Reports where it is made. That is no step of the thread."""
    if is_rank:
        with lock:
            _declare(at := site.here())
            _unsent.append((-1, StreamMade(at, stream)))


def note(text: str, *, is_gap: bool = False) -> None:
    if text not in _notes:
        _notes.add(text)
        log(Note(site.here(), text, is_gap))


def gap(text: str) -> None:
    """Says why calls are missing from the recording."""
    note(text, is_gap=True)


def send(*messages: wire.Message) -> None:
    """Sends the events so far, and then the messages."""
    if not is_rank:
        raise RuntimeError(
            "`collcheck record` cannot follow torch.distributed into a process that a rank starts"
        )
    with lock:
        count = len(_unsent)
        events = [("events", _unsent[:count])] if count else []
        del _unsent[:count]
        for message in (*events, *messages):
            _socket.sendall(wire.encode(message))


def expect(key: object, on_arrival: Callable[[Any], None]) -> None:
    _expected[key] = on_arrival


def pump() -> None:
    """Takes in what has arrived."""
    global _read, _releases
    with lock:
        for kind, *fields in _reader.messages():
            _read += 1
            if kind == "release":
                _releases += 1
            else:
                _expected.pop(fields[0])(fields[1])
        if _reader.is_closed:
            _exit(1)


def wait(is_done: Callable[[], bool], what: str, *, soft: bool) -> bool:
    """Waits until `is_done`. A soft wait also ends, with False, when no rank could otherwise go on."""
    if is_done():
        return True
    thread, releases = threading.get_ident(), _releases
    read, since, told = -1, 0.0, False
    poller = select.poll()
    poller.register(_socket, select.POLLIN)
    try:
        while True:
            with lock:
                _waiters[thread] = soft
                pump()
                if is_done() or (soft and _releases != releases):
                    return is_done()
                if read != _read:
                    read, since, told = _read, time.monotonic(), False
                seconds = patience.seconds(_waiters)
                is_still = time.monotonic() - since >= seconds
                if is_still != told:
                    send(
                        ("wait", _read, any(_waiters.values()), site.here(), what) if is_still else ("busy",)
                    )
                    told = is_still
            poller.poll(20 if seconds else None)
    except BaseException:
        # A signal handler has raised, so the coordinator's idea of us is stale.
        send(("busy",))
        raise
    finally:
        _waiters.pop(thread, None)


def end(ending: Ending) -> NoReturn:
    try:
        send(("end", ending))
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        _exit(0)


def unsupported(what: str) -> NoReturn:
    """Ends the rank. An exception would let the script take a path that it never takes on a GPU."""
    if not is_rank:
        raise RuntimeError(f"`collcheck record` does not support {what}")
    end(Ending("unsupported", site.here(), what))
