"""The GPUs that the rank sees, and each thread's current GPU and streams."""

import contextlib
import functools
import os
import threading
from collections.abc import Iterator
from typing import Any

from ..events import MAIN_STREAM, gpu_prefix
from . import link
from .patch import native


class _Current(threading.local):
    def __init__(self) -> None:
        self.device = 0
        # By GPU, where it is not the default stream.
        self.streams: dict[int, str] = {}
        # The running `backward`, if its operators are on several streams.
        self.backward: Any = None
        # From each of autograd's sequence numbers on, which each thread counts for itself, the stream that
        # was current, or None for the default ones.
        self.switches: list[tuple[int, str | None]] = [(0, None)]


current = _Current()
# How many GPUs each node has, which is one for each of its ranks.
per_node = 1
backward_passes = 0
# Those of the last thread that changed its stream after it had made nodes for autograd.
_last_switches = current.switches


def visible() -> tuple[int, ...]:
    """The node's numbers for them. The script can change them until it first uses one."""
    return _fixed_visible() if _fixed_visible.cache_info().currsize else _listed()


def _listed() -> tuple[int, ...]:
    words = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    listed = tuple(map(int, words) if all(word.strip().isdecimal() for word in words) else range(per_node))
    if per_node < link.ranks and max(listed) >= per_node:
        raise RuntimeError(f"CUDA_VISIBLE_DEVICES names GPU {max(listed)}, but {_node_has()}")
    return listed


def _node_has() -> str:
    node, gpus = link.rank // per_node, "GPU 0" if per_node == 1 else f"GPUs 0 to {per_node - 1}"
    return f"rank {link.rank} is on node {node}, which has {gpus}; its LOCAL_RANK is {local_rank()}"


def local_rank() -> int:
    return link.rank % per_node


def require(device: int) -> int:
    """A lone node is taken to have any further GPU that the script names."""
    if device >= len(listed := visible()) and len(listed) < link.ranks:
        reason = _node_has() if len(listed) == per_node else "CUDA_VISIBLE_DEVICES leaves it out"
        raise RuntimeError(f"CUDA error: invalid device ordinal; there is no cuda:{device}, since {reason}")
    return device


_fixed_visible = functools.cache(_listed)


def number_of(device: int) -> int:
    """Its number among the GPUs of all nodes."""
    listed = _fixed_visible()
    return link.rank - local_rank() + (listed[device] if device < len(listed) else require(device))


@functools.cache
def own() -> int:
    """The one that the rank is expected to use."""
    listed = _fixed_visible()
    return listed.index(local_rank()) if local_rank() in listed else link.rank % len(listed)


def named(device: int, stream: str = MAIN_STREAM) -> str:
    return stream if device == own() else f"gpu{device}_{stream}"


def device_of(stream: str) -> int:
    return int(prefix[3:-1]) if (prefix := gpu_prefix(stream)) else own()


def stream(device: int | None = None) -> str:
    """The current one of that GPU, or of the current GPU."""
    if current.backward:
        current.backward.follow()
    device = current.device if device is None else device
    return current.streams.get(device) or named(device)


def use(name: str) -> None:
    """Makes it the current stream of its GPU."""
    global _last_switches
    device, switches = device_of(name), current.switches
    stream(device)
    current.streams[device] = name
    number, side = native._autograd._get_sequence_nr(), None if name == named(device) else name
    if switches[-1][0] == number:
        switches.pop()
    if not switches or switches[-1][1] != side:
        switches.append((number, side))
    if number:
        _last_switches = switches


def forward_switches() -> list[tuple[int, str | None]]:
    """Those of the thread that ran the forward pass, which is this one if it has made any nodes."""
    return current.switches if native._autograd._get_sequence_nr() else _last_switches


@contextlib.contextmanager
def on(name: str) -> Iterator[None]:
    before = stream(device_of(name))
    use(name)
    try:
        yield
    finally:
        use(before)
