"""CUDA graphs. PyTorch's own Python runs, on a stand-in for the class of `CUDAGraph.cpp`.

Captured work is reported once. Each replay runs it again, unreported, for its values.
"""

import itertools
import os
import weakref
from typing import Any

import torch

from ..events import Access, GraphStep, Region, Shared
from . import allocator, captures, devices, link, memory, polls, pools, site, tasks
from .addresses import Address
from .captures import Capture
from .patch import Function, constant, native, rebase, replace, unobserved, wrap

_numbers = itertools.count(1)
_alive: weakref.WeakSet["_Graph"] = weakref.WeakSet()
# By pool, the block that stands for the memory that its graphs use in turn.
_scratch: dict[object, int] = {}


def _is_on(variable: str) -> bool:
    return os.environ.get(variable, "").strip() != "0"


class _Graph:
    _capture: Capture | None = None
    _is_open = _has_graph_exec = False

    def __new__(cls, *_: object, **__: object) -> "_Graph":
        return super().__new__(cls)

    def __init__(self, *_: object, **__: object) -> None:
        pass

    def capture_begin(self, pool: object = None, capture_error_mode: str = "global") -> None:
        stream = devices.stream()
        if self._capture:
            raise RuntimeError("this CUDA graph has been captured already; reset it, or make another")
        if stream == devices.named(devices.current.device):
            raise RuntimeError("PyTorch does not capture a CUDA graph on the default stream")
        capture = Capture(f"graph{next(_numbers)}", stream, link.own.strand, link.place())
        mixing = _is_on("NCCL_GRAPH_MIXING_SUPPORT")
        # NCCL keeps its order whenever mixing is on (`parseCommConfig`).
        ordering = mixing or _is_on("NCCL_GRAPH_STREAM_ORDERING")
        link.log(GraphStep(site.here(), "begin_capture", capture.graph, stream, mixing, ordering))
        if stream in captures.streams:
            captures.refuse()
        self._capture = captures.streams[stream] = capture
        self._pool, self._is_open = pool or pools.new_id(), True
        # Later graphs' results, which may lie in memory that this one has freed.
        self._overlaid: list[Address] = []
        self._destroy = weakref.finalize(self, _destroy, capture.graph)
        self._destroy.atexit = False  # type: ignore[misc]
        _alive.add(self)

    def capture_end(self) -> None:
        if not (self._is_open and (capture := self._capture)) or devices.stream() != capture.stream:
            raise RuntimeError("the current stream is not the one on which this capture began")
        link.log(GraphStep(site.here(), "end_capture", capture.graph))
        captures.end(capture)
        allocator.end_capture(capture.graph)
        self._is_open, self._has_graph_exec = False, True
        self._draws = {state: state.offset - offset for state, offset in capture.offsets.items()}
        for state, offset in capture.offsets.items():
            state.offset = offset
        self._share_pool()

    capture_end_pre = capture_end

    def _own_memory(self, *, is_freed: bool) -> list[Address]:
        capture = self._captured()
        own = [address for address in capture.addresses.values() if address.graph == capture.graph]
        return [address for address in own if (address.live_storage() is None) == is_freed]

    def _share_pool(self) -> None:
        """A capture is given what earlier ones on its stream have freed in its pool."""
        for other in list(_alive):
            is_earlier = other is not self and other._has_graph_exec and other._pool == self._pool
            if is_earlier and other._captured().stream == self._captured().stream:
                room = sum(pools.rounded(address.size_bytes) for address in other._own_memory(is_freed=True))
                other._overlaid += [it for it in self._own_memory(is_freed=False) if it.size_bytes <= room]
                if room and self._pool not in _scratch:
                    _scratch[self._pool] = allocator.next_number()
                    link.log(Shared(_scratch[self._pool], "graph_pool", "u8"))

    def _captured(self) -> Capture:
        if self._capture is None or self._is_open:
            raise RuntimeError("this CUDA graph has not been captured")
        return self._capture

    def replay(self) -> None:
        capture, at = self._captured(), site.here()
        stream = devices.stream(devices.device_of(capture.stream))
        if stream in captures.streams:
            link.unsupported("the replay of a CUDA graph inside another's capture")
        allocator.before_work()
        for address in capture.addresses.values():
            if address.free:
                address.free.report()
            elif (storage := address.live_storage()) is not None:
                memory.note_replay(storage._collcheck)
        link.log(GraphStep(at, "replay", capture.graph, stream))
        with unobserved():
            pending = [step() for step in capture.steps]
            self._overwrite_pool(at, stream)
        for state, count in self._draws.items():
            state.offset += count
        polls.note_launch(devices.named(devices.device_of(stream), capture.graph), stream)
        tasks.try_to_complete(task for task in pending if isinstance(task, tasks.Task))

    def _overwrite_pool(self, at: str, stream: str) -> None:
        if self._pool in _scratch and self._own_memory(is_freed=True):
            link.log(Access(at, stream, (), (Region(_scratch[self._pool], 0, 1),)))
        storages = [storage for it in self._overlaid if (storage := it.live_storage()) is not None]
        spans = [memory.Span(storage._collcheck, 0, storage.nbytes()) for storage in storages]
        memory.log_access(stream, [], spans)
        for span in spans:
            span.block.overwritten_at = at

    def reset(self) -> None:
        if self._capture:
            self._destroy()
            _alive.discard(self)
        self._capture, self._has_graph_exec = None, False

    def pool(self) -> object:
        self._captured()
        return self._pool

    def pools(self) -> list[object]:
        return [self.pool()]

    def instantiate(self) -> None:
        self._captured()

    @staticmethod
    def get_currently_capturing_graph() -> "_Graph":
        capture = captures.streams.get(devices.stream())
        if capture is None:
            raise RuntimeError("the current stream is not being captured")
        return next(graph for graph in _alive if graph._capture is capture)

    capture_end_post = register_generator_state = enable_debug_mode = debug_dump = _retain_pool = constant()
    _get_rng_state_buffers = constant(())

    def raw_cuda_graph(self, *_: object) -> None:
        link.unsupported("the raw handle of a CUDA graph, or a conditional node in one")

    raw_cuda_graph_exec = set_raw_cuda_graph_exec = raw_cuda_graph
    begin_capture_to_if_node = begin_capture_to_while_node = raw_cuda_graph


def _destroy(graph: str) -> None:
    if all(capture.graph != graph for capture in captures.streams.values()):
        link.log(GraphStep(site.here(), "destroy_graph", graph), may_send=False)


def finish() -> None:
    """Those that are left go with the process."""
    for graph in list(_alive):
        graph._destroy.detach()


def install() -> None:
    owners: list[tuple[Any, str]] = [(torch.cuda.graphs, "CUDAGraph")]
    owners += [(torch.accelerator, "Graph")] * hasattr(torch.accelerator, "Graph")
    for owner, name in owners:
        replace(owner, name, rebase(getattr(owner, name), _Graph))
    replace(torch.cuda.graphs, "_graph_pool_handle", pools.new_id)
    replace(torch.cuda.graphs, "_cuda_isCurrentStreamCapturing", lambda: devices.stream() in captures.streams)
    if hasattr(torch.autograd.graph, "set_override_stale_capture_stream"):

        @wrap(torch.autograd.graph, "set_override_stale_capture_stream")
        def _(old: Function, enabled: bool) -> None:
            captures.overrides_stale_streams = enabled

    native._host_emptyCache = constant()
