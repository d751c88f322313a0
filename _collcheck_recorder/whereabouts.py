"""Where a rank's Python is when time runs out.

A signal makes `faulthandler` write that down, which works even while the rank is held in compiled code.
"""

import faulthandler
import os
import re
import signal
import time
from pathlib import Path
from typing import NamedTuple

from .rank import site

# Scripts have no use for it, and a process that does not handle it ignores it.
_SIGNAL = signal.SIGURG
_ANSWER_SECONDS = 2.0
_MOST_FRAMES, _MOST_THREADS = 6, 3
_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
_ESCAPE = re.compile(r"\\(?:x([0-9a-f]{2})|u([0-9a-f]{4})|U([0-9a-f]{8}))")
_PLUMBING = ("/runpy.py", "/torch/overrides.py", "/torch/_ops.py", "/torch/nn/modules/module.py")


class Place(NamedTuple):
    # The innermost line of the user's own, if there is one.
    at: str | None
    text: str


def _file(folder: Path, pid: int) -> Path:
    return folder / f"stack-{pid}"


def answer_in(folder: Path) -> None:
    """In a rank."""
    faulthandler.register(_SIGNAL, os.open(_file(folder, os.getpid()), os.O_WRONLY | os.O_CREAT))


def ask(folder: Path, pids: list[int]) -> dict[int, Place]:
    for pid in pids:
        os.kill(pid, _SIGNAL)
    files = {pid: file for pid in pids if (file := _file(folder, pid)).exists()}
    deadline, before = time.monotonic() + _ANSWER_SECONDS, None
    while True:
        time.sleep(0.05)
        dumps = {pid: file.read_text(errors="replace") for pid, file in files.items()}
        if (dumps == before and all(dumps.values())) or time.monotonic() > deadline:
            return {pid: place for pid, dump in dumps.items() if (place := _place(dump))}
        before = dumps


def _place(dump: str) -> Place | None:
    dump = _ESCAPE.sub(lambda match: chr(int("".join(match.groups("")), 16)), dump)
    # The main thread comes last.
    main, *others = reversed([_frames(thread) for thread in dump.strip().split("\n\n")])
    if not main:
        return None
    others = [frames for frames in others if _users_line(frames)][: _MOST_THREADS - 1]
    text = "; another thread is ".join(map(_chain, [main, *others]))
    return Place(_users_line(main), f"its Python is {text}")


def _frames(thread: str) -> list[tuple[str, str, str]]:
    """Innermost first, without ours."""
    ours = os.path.dirname(site.OURS[:-1])
    frames = _FRAME.findall(thread)
    return [it for it in frames if not it[0].startswith((ours, "<frozen")) and not it[0].endswith(_PLUMBING)]


def _users_line(frames: list[tuple[str, str, str]]) -> str | None:
    lines = (f'File "{file}", line {line}, in {name}\n' for file, line, name in reversed(frames))
    at = site.in_stack("".join(lines))
    return at and str(at)


def _chain(frames: list[tuple[str, str, str]]) -> str:
    shown = frames[:_MOST_FRAMES]
    if not _users_line(shown):
        shown += [frame for frame in frames if _users_line([frame])][:1]
    return "in " + ", under ".join(f"`{name}` ({_short(file)}:{line})" for file, line, name in shown)


def _short(file: str) -> str:
    return re.sub(r".*/(site|dist)-packages/", "", file).removeprefix(os.getcwd() + os.sep)
