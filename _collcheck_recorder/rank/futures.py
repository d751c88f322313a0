"""Futures whose values are on a GPU (`ivalue::Future`).

One is complete as soon as its work is queued. It records an event only if its value has tensors, and
its callbacks run on a stream of their own, which waits for that event.
"""

import itertools
import threading
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch._jit_internal import _extract_tensors

from . import devices, memory, streams, threads
from .memory import Span
from .patch import Function, native, replace, wrap

_Plain = torch.futures.Future
_unseen: dict[str, list[Span]] = {}
_callback_streams = itertools.cycle(f"callback{k}" for k in range(1, 33))


class Future(_Plain[Any]):
    _event: str | None = None

    def __init__(self, device: int | None) -> None:
        super().__init__()
        self._device = device

    def set_result(self, result: Any) -> None:
        self.complete(result, None)

    def complete(self, value: Any, event: str | None) -> None:
        """`event` is behind the work that makes the value, if that is not on the current stream."""
        if self._device is not None:
            self._event = event or (
                streams.record("future", devices.stream(self._device)) if _spans(value) else None
            )
        super().set_result(value)

    def wait(self) -> Any:
        value = super().wait()
        if self._event:
            stream = devices.stream(self._device)
            streams.wait(self._event, stream)
            for span in _spans(value):
                span.block.record_stream(stream)
        return value

    def then(self, callback: Callable[[Any], Any]) -> "Future":
        child = Future(self._device)

        def run(_: object = None) -> None:
            if self._device is None:
                return child.set_result(callback(self))
            with devices.on(devices.named(self._device, next(_callback_streams))):
                self.wait()
                child.set_result(callback(self))

        run() if self.done() else super().add_done_callback(run)
        return child

    def add_done_callback(self, callback: Callable[[Any], None]) -> None:
        self.then(callback)

    def hand_to_native_code(self) -> None:
        """DDP's reducer waits for it unseen: before it reads the result, and by the end of backward."""
        if self._event:
            spans = _unseen[self._event] = _spans(self.value())
            for span in spans:
                span.block.unawaited.append((self._event, span))


def _spans(value: Any) -> list[Span]:
    with native.DisableTorchFunction():
        tensors = list(memory.tensors_in(value)) or _extract_tensors(value)
        return [span for span in memory.spans_of(tensors) if span.block.device is not None]


def _await(event: str) -> None:
    for span in _unseen.pop(event, ()):
        stream = devices.stream(span.block.device)
        streams.wait(event, stream)
        span.block.record_stream(stream)
        span.block.unawaited = [entry for entry in span.block.unawaited if entry[0] != event]


def await_unseen(touched: list[Span]) -> None:
    if _unseen:
        for span in touched:
            for event in [event for event, other in span.block.unawaited if span.overlaps(other)]:
                _await(event)


def await_all_unseen() -> None:
    for event in list(_unseen):
        _await(event)


def install() -> None:
    @wrap(_Plain, "__init__")
    def _(old: Function, self: Any, *, devices: list[Any] | None = None) -> None:
        old(self)
        if devices:
            self._device = streams.index_of(devices[0])
            self.__class__ = Future if type(self) is _Plain else type(self)

    @wrap(_Plain, "set_result")
    def _(old: Function, self: Any, result: Any) -> None:
        self._collcheck_token = threads.release() if threading.active_count() > 1 else None
        old(self, result)

    @wrap(_Plain, "wait")
    def _(old: Function, self: Any) -> Any:
        value = old(self)
        threads.acquire(getattr(self, "_collcheck_token", None))
        return value

    @wrap(dist, "_register_comm_hook")
    def _(old: Function, reducer: object, state: object, hook: Function) -> None:
        def observed_hook(*args: Any) -> Any:
            future = hook(*args)
            if isinstance(future, Future):
                future.hand_to_native_code()
            return future

        old(reducer, state, observed_hook)

    @wrap(torch.futures, "collect_all")
    def _(old: Function, futures: list[Any]) -> Any:
        # Its future has no devices, so it orders no stream. Those in its value do.
        return old(futures).then(lambda _: list(futures))

    replace(torch.futures, "wait_all", lambda futures: [future.wait() for future in futures])
