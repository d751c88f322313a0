"""One rank's frames, stacks and names of streams, as lines of its file."""

import functools
import re
from collections import Counter

from ..events import Frame, Log, Site, Stack, StreamMade, code_at, gpu_prefix
from . import source

# One line of a rank's file.
Line = dict[str, object]

# As in a decorator.
_PASSES_ALL_ON = re.compile(r"\((\w+, )*\*\w+, \*\*\w+\)")


def take(log: Log) -> list[Line]:
    """Removes those events from the log."""
    stacks = {event.number: event for _, event in log if isinstance(event, Stack)}
    streams = [event for _, event in log if isinstance(event, StreamMade)]
    log[:] = [entry for entry in log if not isinstance(entry[1], Stack | StreamMade)]
    frames = dict.fromkeys(frame for stack in stacks.values() for frame in stack.frames)
    numbers = {frame: number for number, frame in enumerate(frames)}
    lines: list[Line] = [{"frame": {"id": number, **_fields(frame)}} for frame, number in numbers.items()]
    for stack in stacks.values():
        own = [numbers[frame] for frame in stack.frames]
        lines.append({"stack": {"id": stack.number, "frames": own, "at": stack.at or None}})
    made: Counter[int] = Counter()
    for at, stream in streams:
        if isinstance(at, Site):
            name = _stream_name(stacks[at.stack].frames, made[at.stack])
            made[at.stack] += 1
            name = name and gpu_prefix(stream) + name
            lines.append({"stream": {"id": stream, "name": name, "at": {"stack": at.stack}}})
    return lines


def place_of(at: str, *, with_step: bool) -> object:
    """An event's `at`."""
    if not isinstance(at, Site):
        return at
    return {"stack": at.stack, "step": at.step if with_step else None, "module": at.module}


@functools.cache
def _fields(frame: Frame) -> Line:
    code = code_at(frame.path, frame.line)
    is_wrapper = frame.is_wrapper or (frame.is_library and bool(_PASSES_ALL_ON.search(code)))
    conditions = [] if is_wrapper else source.conditions(frame.path, frame.line)
    return {
        "file": frame.file,
        "line": frame.line,
        "function": frame.function,
        "code": code or None,
        "is_library": frame.is_library,
        "is_wrapper": is_wrapper,
        "conditions": [condition._asdict() for condition in conditions],
    }


@functools.cache
def _stream_name(frames: tuple[Frame, ...], nth: int) -> str | None:
    keeper = next((each for each in reversed(frames) if not source.is_passed_on(each.path, each.line)), None)
    return source.stream_name(keeper.path, keeper.line, nth) if keeper else None
