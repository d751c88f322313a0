"""The parent of all ranks. It carries their data, collects their events, and decides when the run is over.

A rank that waits says how many of our messages it has read. If every rank has ended, or waits having
read them all, nothing more can happen. That is exact, so a slow script is never taken for a hung one.
"""

import contextlib
import os
import selectors
import signal
import socket
import time
from collections import deque
from typing import NamedTuple

from . import whereabouts, wire
from .events import Ending, Log
from .exchange import Exchange
from .job import Job

# Once the outcome is certain, other ranks get this long to reach the calls that explain it.
_GRACE_SECONDS = 3.0
# A rank's descendants may hold its socket open, so its death is also looked for this often.
_REAP_SECONDS = 0.1


class _Wait(NamedTuple):
    read: int
    # Whether a GPU's host would not wait here, so that the rank can run ahead if it must.
    is_soft: bool
    at: str
    what: str


class _Rank:
    def __init__(self, pid: int, link: socket.socket) -> None:
        self.pid: int | None = pid
        self.link = link
        self.reader = wire.Reader(link)
        self.outbox: deque[memoryview] = deque()
        self.sent = 0
        self.log: Log = []
        self.wait: _Wait | None = None
        self.ending: Ending | None = None

    @property
    def is_still(self) -> bool:
        return self.pid is None or (self.wait is not None and self.wait.read == self.sent)


class Coordinator:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._ranks: list[_Rank] = []
        self._exchange = Exchange(lambda rank, key, value: self._send(self._ranks[rank], "value", key, value))

    def add(self, pid: int, link: socket.socket) -> None:
        link.setblocking(False)
        self._ranks.append(_Rank(pid, link))

    def serve(self) -> tuple[list[Log], list[Ending]]:
        self._selector = selectors.DefaultSelector()
        for number, rank in enumerate(self._ranks):
            self._selector.register(rank.link, selectors.EVENT_READ, number)
        unended = self._run()
        pids = [rank.pid for rank in self._ranks if rank.pid and rank.ending is None]
        places = whereabouts.ask(self._job.folder, pids) if unended.state == "timeout" else {}
        for rank in self._ranks:
            if rank.pid is not None:
                os.kill(rank.pid, signal.SIGKILL)
            if rank.ending is None:
                wait = rank.wait if rank.is_still else None
                rank.ending = unended._replace(at=wait.at, detail=wait.what) if wait else unended
                if place := places.get(rank.pid or 0):
                    waiting = f", where it waits for {wait.what}" if wait else ""
                    rank.ending = unended._replace(at=rank.ending.at or place.at, detail=place.text + waiting)
        return [rank.log for rank in self._ranks], [rank.ending or unended for rank in self._ranks]

    def _run(self) -> Ending:
        """Returns how the ranks that are still there end."""
        deadline, unended = time.monotonic() + self._job.timeout_seconds, Ending("timeout")
        next_reap = 0.0
        while (now := time.monotonic()) < deadline:
            is_dying = any(rank.reader.is_closed and rank.pid for rank in self._ranks)
            for key, _ in self._selector.select(0.002 if is_dying else _REAP_SECONDS):
                self._read(key.data)
                self._write(key.data)
            if is_dying or now > next_reap:
                next_reap = now + _REAP_SECONDS
                self._reap()
            for number, rank in enumerate(self._ranks):
                if rank.outbox:
                    self._write(number)
            has_failed = any(r.ending and r.ending.state in ("failed", "unsupported") for r in self._ranks)
            if (has_failed or self._exchange.has_mismatch) and unended.state == "timeout":
                deadline, unended = time.monotonic() + _GRACE_SECONDS, Ending("stopped")
            if all(rank.is_still for rank in self._ranks):
                soft = [rank for rank in self._ranks if rank.pid and rank.wait and rank.wait.is_soft]
                if not (soft or has_failed) and self._exchange.name_absent_members(len(self._ranks)):
                    continue
                if not soft or has_failed:
                    return Ending("stopped" if has_failed else "stuck")
                self._exchange.note_standstill()
                for rank in soft:
                    self._send(rank, "release")
                    self._write(self._ranks.index(rank))
        return unended

    def _read(self, number: int) -> None:
        rank = self._ranks[number]
        if rank.reader.is_closed:
            return
        for kind, *fields in rank.reader.messages():
            rank.wait = None
            if kind == "events":
                rank.log += fields[0]
            elif kind == "wait":
                rank.wait = _Wait(*fields)
            elif kind == "end":
                rank.ending = fields[0]
            elif kind != "busy":
                getattr(self._exchange, kind)(number, *fields)
        if rank.reader.is_closed:
            self._selector.unregister(rank.link)

    def _send(self, rank: _Rank, *message: object) -> None:
        if rank.pid is not None:
            rank.sent += 1
            rank.outbox.append(memoryview(wire.encode(message)))

    def _write(self, number: int) -> None:
        rank = self._ranks[number]
        try:
            while rank.outbox:
                rank.outbox[0] = rank.outbox[0][rank.link.send(rank.outbox[0]) :]
                if not rank.outbox[0]:
                    rank.outbox.popleft()
        except BlockingIOError:
            pass
        except OSError:
            rank.outbox.clear()
        with contextlib.suppress(KeyError):
            events = selectors.EVENT_READ | (selectors.EVENT_WRITE if rank.outbox else 0)
            self._selector.modify(rank.link, events, number)

    def _reap(self) -> None:
        for number, rank in enumerate(self._ranks):
            if rank.pid is None:
                continue
            pid, status = os.waitpid(rank.pid, os.WNOHANG)
            if pid == 0:
                continue
            while not rank.reader.is_closed and _is_readable(rank.link):
                self._read(number)
            rank.pid = None
            rank.ending = rank.ending or _ending_of(os.waitstatus_to_exitcode(status))


def _is_readable(link: socket.socket) -> bool:
    try:
        link.recv(1, socket.MSG_PEEK)
    except OSError:
        return False
    return True


def _ending_of(code: int) -> Ending:
    if code < 0:
        return Ending("failed", detail=f"it was killed by signal {-code} ({signal.strsignal(-code)})")
    return Ending("failed", detail=f"it exited with status {code}") if code else Ending("finished")
