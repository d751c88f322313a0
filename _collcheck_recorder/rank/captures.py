"""Which streams and events belong to a CUDA graph that is being captured.

A stream joins a capture by waiting for an event that was recorded in it. `check` judges what CUDA refuses.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NoReturn

from ..events import Ending, GraphStep, Place
from . import devices, link, site


@dataclass(eq=False)
class Capture:
    graph: str
    stream: str
    # The thread that began it, and where that was just before.
    strand: link.Strand
    place: Place
    # What a replay runs, in order.
    steps: list[Callable[[], object]] = field(default_factory=list)
    # By its block's number, each `addresses.Address` that the steps use.
    addresses: dict[int, Any] = field(default_factory=dict)
    # For each generator's state that is drawn from, its offset before the capture.
    offsets: dict[Any, int] = field(default_factory=dict)


# By stream, and by event.
streams: dict[str, Capture] = {}
events: dict[str, Capture] = {}
# Whether a captured backward pass moves its nodes from other streams to the caller's.
overrides_stale_streams = False


class _Inside(threading.local):
    # Whether the running operators stand for one kernel, so that none of them makes the host wait.
    kernel = False


inside = _Inside()


def graph_of(stream: str | None) -> str | None:
    return streams[stream].graph if stream in streams else None


def record(event: str, stream: str) -> None:
    if stream in streams:
        events[event] = streams[stream]


def wait(event: str, stream: str) -> None:
    if event not in events:
        return
    if stream == devices.named(devices.device_of(stream)):
        raise RuntimeError(
            "CUDA error: the default stream cannot wait for captured work. In `backward` it does so if "
            "DDP was built on that stream, or if an earlier step's loss from there is still alive"
        )
    streams.setdefault(stream, events[event])


def refuse() -> NoReturn:
    """Ends the rank at a call that it has reported and CUDA refuses, which `check` then explains."""
    if len(streams) == 1:
        # With other streams in it, its end could be a second misuse.
        link.log(GraphStep(site.here(), "end_capture", next(iter(streams.values())).graph))
    link.end(Ending("stopped", site.here()))


def end(capture: Capture) -> None:
    for members in (streams, events):
        for name in [name for name, other in members.items() if other is capture]:
            del members[name]
