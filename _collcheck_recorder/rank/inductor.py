"""Runs Dynamo's graphs as they are, and accounts for what Inductor would do with them.

By default it keeps a graph's collectives in order (`decide_global_ordering_of_comms`), and moves other work
and the waits as far as their data allows. A backward graph's order is the partitioner's.
"""

import bisect
import contextlib
import hashlib
import threading
import weakref
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import torch

from ..events import Access, Late, Place
from . import allocator, devices, link, memory, site, streams
from .gpu_only import stand_ins
from .patch import Function, native, unobserved

# Inductor's settings that reorder, merge, repeat or add communication.
_MOVING_COLLECTIVES = """reorder_for_compute_comm_overlap bucket_all_gathers_fx bucket_reduce_scatters_fx
    bucket_all_reduces_fx _fuse_ddp_communication _micro_pipeline_tp
    aten_distributed_optimizations.enable_overlap_scheduling aten_distributed_optimizations.spmd_check
    aten_distributed_optimizations.enable_low_contention_collectives"""
CUDA_GRAPHS = "triton.cudagraphs"


def unseen_setting(options: dict[str, Any]) -> str | None:
    """One with which a graph's communication calls cannot be recorded."""
    for config, names in (
        (torch._inductor.config, f"{_MOVING_COLLECTIVES} {CUDA_GRAPHS}"),
        (torch._functorch.config, "unsafe_allow_optimization_of_collectives _sync_decision_cross_ranks"),
    ):
        for name in names.split():
            if _setting(config, name, options) not in (None, False, "none"):
                return name
    return None


def _setting(config: Any, name: str, options: dict[str, Any]) -> object:
    for part in name.split("."):
        config = getattr(config, part, None)
    return options.get(name, config)


@dataclass
class _Run:
    graph: "Graph"
    start: Place
    # Blocks from this number on are its own.
    first_block: int
    # Autograd's sequence numbers for its nodes.
    nodes: range
    # The blocks of the calls that it has waited for.
    awaited: set[int] = field(default_factory=set)
    backward_calls: int = 0


class _Running(threading.local):
    def __init__(self) -> None:
        self.run: _Run | None = None
        self.with_backward: list[_Run] = []


_running = _Running()


class _Interpreter(torch.fx.Interpreter):
    def run_node(self, node: torch.fx.Node) -> Any:
        if "collcheck" not in node.meta:
            node.meta["collcheck"] = site.in_stack(node.stack_trace or "")
        outer, site.traced.at = site.traced.at, node.meta["collcheck"]
        # Inductor makes a constant of it, which is uploaded once.
        is_constant = node.target is torch.tensor and not node.all_input_nodes
        try:
            with stand_ins.one_kernel() if is_constant else contextlib.nullcontext():
                return super().run_node(node)
        finally:
            site.traced.at = outer


class Graph:
    def __init__(self, module: Any, options: dict[str, Any]) -> None:
        self._module = module
        self.unseen_setting = unseen_setting(options)
        self._has_cuda_graphs = _setting(torch._inductor.config, CUDA_GRAPHS, options)
        nodes = [it for it in module.graph.nodes if isinstance(it.meta.get("example_value"), torch.Tensor)]
        names = [getattr(it.target, "__name__", it.target) for it in nodes if it.op.startswith("call")]
        self.fingerprint = hashlib.sha256(repr(names).encode()).hexdigest()[:16]
        # With CUDA graphs: how often it has run with these sizes, and its last results.
        self._runs: dict[object, int] = {}
        self._results: list[weakref.ref[Any]] = []
        self._last: _Run | None = None

    def __call__(self, *inputs: Any) -> Any:
        if self._has_cuda_graphs:
            self._before_replay(inputs)
        outer, first = _running.run, native._autograd._get_sequence_nr()
        run = _running.run = _Run(self, link.place(), allocator.next_number(), range(0))
        interpreter = _Interpreter(self._module)
        interpreter.extra_traceback = False
        try:
            results = interpreter.run(*inputs)
        finally:
            _running.run = outer
        run.nodes = range(first, native._autograd._get_sequence_nr())
        if run.nodes:
            _running.with_backward.append(run)
        if self._has_cuda_graphs:
            self._keep(results, run)
        return results

    def _before_replay(self, inputs: tuple[Any, ...]) -> None:
        """The warm-up and the capture wait for the GPU, and results are reused (`cudagraph_trees.py`)."""
        sizes = tuple(each for each in inputs if isinstance(each, int))
        self._runs[sizes] = self._runs.get(sizes, 0) + 1
        if self._runs[sizes] <= 2:
            streams.sync_device()
        elif self._last and (not self._last.nodes or self._passes != devices.backward_passes):
            storages = [storage for each in self._results if (storage := each()) is not None]
            spans = [memory.Span(each._collcheck, 0, each.nbytes()) for each in storages]
            memory.log_access(devices.stream(), [], spans)

    def _keep(self, results: Any, run: _Run) -> None:
        with unobserved():
            blocks = [(memory.block_of(it), memory.storage_of(it)) for it in memory.tensors_in(results)]
        self._results = [weakref.ref(it) for block, it in blocks if block and block.number > run.first_block]
        self._last, self._passes = run, devices.backward_passes


def _backward_run() -> _Run | None:
    if not _running.with_backward or (node := native._current_autograd_node()) is None:
        return None
    number, runs = node._sequence_nr(), _running.with_backward
    run = runs[bisect.bisect_right(runs, number, key=lambda run: run.nodes.start) - 1]
    return run if number in run.nodes else None


def note_call(is_message: bool) -> tuple[str, int] | None:
    """For a call in a backward graph: that graph's fingerprint, and how many it has made before."""
    if (run := _running.run or _backward_run()) is None:
        return None
    if run.graph.unseen_setting:
        link.gap(
            f"communication in a graph that is compiled with `{run.graph.unseen_setting}` is not recorded"
        )
    if run is _running.run:
        if is_message:
            link.gap("Inductor may move the wait for this compiled send or recv, which is not recorded")
        return None
    run.backward_calls += 1
    return run.graph.fingerprint, run.backward_calls - 1


def note_wait(tensors: Iterable[torch.Tensor]) -> None:
    if _running.run:
        with native.DisableTorchFunction():
            _running.run.awaited.update(block.number for block in map(memory.block_of, tensors) if block)


def _hoist(access: Access) -> None:
    """A wait holds back only the work that needs its call's data, so other work may come first."""
    if (run := _running.run) and run.awaited:
        reads, writes = (
            tuple(it for it in regions if it.block < run.first_block and it.block not in run.awaited)
            for regions in (access.reads, access.writes)
        )
        if reads or writes:
            link.log(Late(((run.start, access._replace(reads=reads, writes=writes)),)))


def runner(module: Any, options: dict[str, Any]) -> Function:
    memory.on_access = _hoist
    graph = Graph(module, options)
    return lambda *inputs: graph(*inputs)
