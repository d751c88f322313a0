"""One call of a plain operator: where its results belong, what it reads and writes, and when it runs."""

import functools
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from . import (
    addresses,
    captures,
    contents,
    devices,
    forking,
    futures,
    indexing,
    link,
    memory,
    placement,
    rng,
    shapes,
    site,
    streams,
    tasks,
)
from .captures import Capture
from .memory import Span, tensors_in
from .patch import Function, native, unobserved
from .schemas import Kind

_NOT_RUN = object()
# Batch norms update these, which their schemas do not say.
_STATISTICS = ("running_mean", "running_var")


class Kernel:
    """It needs torch functions disabled."""

    def __init__(
        self, func: Any, kind: Kind, named: tuple[int | None] | None, args: Any, kwargs: dict[str, Any]
    ) -> None:
        self._func, self._kind, self._args, self._kwargs = func, kind, args, kwargs
        self._given = {**dict(zip(kind.arguments, args, strict=False)), **kwargs}
        self._targets, self._sources = kind.targets_and_sources(args, kwargs)
        # The GPU of its results, or None for the host.
        self._device = self._find_device(named)
        self._reads = [] if kind.is_shape_only else memory.spans_of(self._sources)
        self._writes = memory.spans_of(self._targets)
        # Whether `_writes` is all that it writes. An empty `out` is resized when it runs.
        self._knows_writes = bool(self._writes)

    def _narrow_to_indices(self) -> None:
        tensor = self._args[0]
        if (spans := indexing.reached(self._kind.name, tensor, self._given)) is None:
            return
        if self._kind.name.endswith("_"):
            self._writes = spans
        else:
            self._reads = spans + memory.spans_of(self._sources[1:])

    def _find_device(self, named: tuple[int | None] | None) -> int | None:
        is_lift = self._kind.name == "lift_fresh"
        if self._targets:
            return memory.first_device(self._targets)
        if is_lift and not memory.storage_of(self._args[0]).resizable():
            # It is NumPy's memory, which stays the host's.
            return None
        if named:
            return named[0]
        if self._sources and not is_lift:
            return memory.first_device(self._sources)
        if placement.intent.args is None and (is_lift or not site.is_caller_pytorch()):
            # No mode sees the old constructors, such as `torch.LongTensor`.
            return None
        return placement.implied_device()

    def run(self) -> Any:
        if self._kind.is_random:
            forking.fork()
        source = memory.first_device(self._sources) if self._reads else None
        gpu = source if self._device is None else self._device
        if gpu is None:
            if self._reads or self._writes:
                memory.log_host_access(self._reads, self._writes)
                tasks.complete(tasks.conflicts(self._reads, self._writes))
            return self._on_cpu()(*self._args, **self._kwargs)
        placement.last_used = gpu
        engine = devices.current.backward
        summing = engine and engine.stream_of_sum(self._reads + self._writes)
        if summing and summing != devices.stream(gpu):
            with devices.on(summing):
                return self.run()
        stream = devices.stream(gpu)
        if source in (None, gpu):
            return self._run_on(stream, source)
        # A copy between GPUs makes their current streams wait for each other (`copy_device_to_device`).
        other = devices.stream(source)
        streams.wait(streams.record("copy", other), stream)
        result = self._run_on(stream, source)
        streams.wait(streams.record("copy", stream), other)
        return result

    def _run_on(self, stream: str, source: int | None) -> Any:
        """Reports it, with the waits of the host before and after."""
        kind, is_download = self._kind, self._device is None
        # Each replay of a graph brings its own indices.
        if kind.name in indexing.OPERATORS and stream not in captures.streams:
            self._narrow_to_indices()
        # A copy to pageable memory returns only when it is over.
        is_async = self._given.get("non_blocking") and not (
            is_download and any(not memory.is_pinned(tensor) for tensor in self._targets)
        )
        host_reads = is_download or self._informs_host()
        futures.await_unseen(self._reads + self._writes)
        if host_reads:
            # The wait may never end, so it is reported first.
            memory.log_access(stream, self._reads, self._writes)
            if not is_async:
                streams.sync(stream)
        capture = captures.streams.get(stream)
        if capture and host_reads and not is_async and captures.inside.kernel:
            link.unsupported("a stand-in that reads a tensor's value, in a CUDA graph")
        result = self._capture(capture) if capture else self._compute(host_reads)
        if is_download:
            if is_async and not self._targets:
                memory.log_access(stream, [], memory.spans_of([memory.pin(result)]))
            return result
        fresh = self._fresh(result)
        if not host_reads and not self._leaves_undefined():
            # An empty `out` has been resized.
            writes = self._writes if self._knows_writes else memory.spans_of(self._targets)
            memory.log_access(stream, self._reads, writes + memory.spans_of(fresh))
        if (
            kind.name in ("copy_", "_to_copy")
            and source is None
            and self._sources[0].numel()
            and not is_async
        ):
            streams.sync(stream)
        return result

    def _informs_host(self) -> bool:
        if self._kind.name == "index":
            return any(it.dtype in (torch.bool, torch.uint8) for it in tensors_in(self._given["indices"]))
        return self._kind.informs_host and self._given.get("output_size") is None

    def _leaves_undefined(self) -> bool:
        return "empty" in self._kind.name and not (
            torch.are_deterministic_algorithms_enabled()
            and native._get_deterministic_fill_uninitialized_memory()
        )

    def _fresh(self, result: object) -> list[torch.Tensor]:
        """Places the results that have memory of their own."""
        if self._kind.written and all(self._kind.returns_aliases):
            return []
        fresh = list(tensors_in(result))
        for tensor in fresh:
            memory.settle_on(memory.storage_of(tensor), self._device)
        return fresh

    def _on_cpu(self) -> Function:
        is_histogram = self._kind.name == "histc" and not self._targets and self._device is not None
        run = _histc if is_histogram else self._func
        return shapes.sparing(run, self._func, self._kind, is_on_gpu=self._device is not None)

    def _compute(self, host_reads: bool) -> Any:
        run = self._on_cpu()
        if self._kind.is_random and self._device is not None:
            state = rng.asked.generator.state
            run = rng.seeded(run, state.seed, state.draw())
        blockers = tasks.conflicts(self._reads, self._writes)
        must_wait = not (host_reads or tasks.try_to_complete(blockers))
        if must_wait and (result := self._put_off(run)) is not _NOT_RUN:
            return result
        tasks.complete(blockers)
        return run(*self._args, **self._kwargs)

    def _put_off(self, run: Function) -> Any:
        """Returns its results now, and fills them when its data has come, if that can be done."""
        if (result := self._rehearse(run)) is _NOT_RUN:
            return result

        def keep(tensor: torch.Tensor) -> torch.Tensor:
            # The script may change a tensor's shape, or a host tensor's values, before then.
            return tensor.detach() if memory.block_of(tensor) else contents.clone(tensor)

        fresh = self._fresh(result)
        with unobserved():
            args, kwargs, kept = tree_map_only(torch.Tensor, keep, (self._args, self._kwargs, fresh))
        _queue(run, args, kwargs, kept, self._reads, memory.spans_of(self._changed() + fresh))
        return result

    def _changed(self) -> list[torch.Tensor]:
        return self._targets + list(tensors_in([self._given.get(name) for name in _STATISTICS]))

    def _rehearse(self, run: Function) -> Any:
        """Results of the right shapes, from arguments whose values are not there yet. It changes none."""
        kind, targets = self._kind, self._targets
        if targets and kind.returns_aliases in ((), (True,)) and all(tensor.numel() for tensor in targets):
            return targets[0] if kind.returns_aliases else None
        with link.lock, unobserved():
            saved = [(tensor, contents.clone(tensor)) for tensor in self._changed() if tensor.numel()]
            try:
                return run(*self._args, **self._kwargs)
            except (RuntimeError, IndexError):
                return _NOT_RUN if targets else _zeros_for(self._func, self._args, self._kwargs)
            finally:
                for tensor, values in saved:
                    contents.copy(tensor, values)

    def _capture(self, capture: Capture) -> Any:
        """Adds it to the graph. Its results have no values until that is replayed."""
        run, state = self._on_cpu(), rng.asked.generator.state
        with unobserved():
            arguments = addresses.freeze(capture, (self._args, self._kwargs))
        # The run must leave the CPU's generator alone.
        result = self._rehearse(rng.seeded(run, 0, 0) if self._kind.is_random else run)
        if result is _NOT_RUN:
            link.unsupported(f"the operator `{self._func.name()}` in a CUDA graph")
        fresh = self._fresh(memory.pin(result) if self._device is None else result)
        with unobserved():
            if self._targets and not self._writes:
                # An empty `out` has been resized.
                arguments = addresses.freeze(capture, (self._args, self._kwargs))
            for tensor in fresh:
                is_given = any(memory.block_of(tensor) is span.block for span in self._reads + self._writes)
                if not (is_given or contents.is_missing(tensor)):
                    tensor.zero_()
            reads = [] if self._kind.is_shape_only else self._sources
            frozen = addresses.freeze(capture, (fresh, reads, self._changed()))
        if self._kind.is_random:
            start = capture.offsets.setdefault(state, state.offset)
            run = functools.partial(_seeded_at_replay, run, state, state.draw() - start)
        if "empty" not in self._kind.name:
            capture.steps.append(functools.partial(_replay, run, self._kind.is_random, arguments, frozen))
        return result


def _seeded_at_replay(run: Function, state: rng.State, offset: int) -> Function:
    return rng.seeded(run, state.seed, state.offset + offset)


def _replay(run: Function, is_random: bool, arguments: Any, frozen: Any) -> tasks.Task:
    fresh, sources, targets = addresses.thaw(frozen)
    reads, writes = memory.spans_of(sources), memory.spans_of(targets + fresh)
    memory.check_overwritten(reads, writes)
    args, kwargs = addresses.thaw(arguments)
    return _queue(run() if is_random else run, args, kwargs, fresh, reads, writes)


def _queue(
    run: Function, args: Any, kwargs: Any, fresh: list[torch.Tensor], reads: list[Span], writes: list[Span]
) -> tasks.Task:
    def start(task: tasks.Task) -> None:
        for tensor, value in zip(fresh, tensors_in(run(*args, **kwargs)), strict=False):
            contents.copy(tensor, value)
        task.finish()

    return tasks.Task(reads, writes, start)


def _zeros_for(func: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    """For an operator that refuses the values that it finds, such as an index that is out of range."""

    def shape_of(tensor: torch.Tensor) -> torch.Tensor:
        return torch.empty_like(tensor, device="meta")

    try:
        args, kwargs = tree_map_only(torch.Tensor, shape_of, (args, kwargs))
        results = func(*args, **kwargs)
    except (RuntimeError, IndexError):
        return _NOT_RUN
    return tree_map_only(torch.Tensor, lambda shape: torch.zeros_like(shape, device="cpu"), results)


def _histc(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
    """A GPU's also takes integers, which is how routers count each expert's tokens."""
    wide = tensor if tensor.is_floating_point() else tensor.double()
    return torch.histc(wide, *args, **kwargs).to(tensor.dtype)
