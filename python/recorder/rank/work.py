"""What an asynchronous call returns, with the meaning that it has on NCCL.

`wait` orders the current stream after the call, and leaves the host free (`WorkNCCL::wait`).
"""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from ..events import Joined
from . import allocator, captures, devices, futures, inductor, link, memory, polls, streams, tasks
from .patch import Function, native, wrap

# A loop that asks `is_completed` for this long, while no rank can go on, is a wait.
_POLLING_SECONDS = 1.0

# C++ does not keep the Python half of a work alive, so none is ever freed.
_all: list["Work"] = []


class _Context(threading.local):
    # Whether C++ reads the result on the host as soon as it has waited.
    host_reads = False


context = _Context()


def _is_wait_blocking() -> bool:
    """PyTorch takes the older name too, and any of these words (`getCvarBool`)."""
    value = os.environ.get("TORCH_NCCL_BLOCKING_WAIT") or os.environ.get("NCCL_BLOCKING_WAIT") or ""
    return value.lower() in ("1", "y", "yes", "t", "true")


class Work(dist.Work):
    def __init__(
        self,
        event: str | None,
        pending: list[tasks.Task],
        outputs: list[torch.Tensor],
        *,
        device: int | None = None,
        on_host: bool = False,
        is_barrier: bool = False,
    ) -> None:
        """Without an event, the call ran on the caller's own stream, or `on_host`."""
        super().__init__()
        self._event, self._pending, self.outputs, self._device = event, pending, outputs, device
        self._on_host, self._is_barrier = on_host, is_barrier
        self._polled_since = 0.0
        self._place = link.place()
        self._stash: list[torch.Tensor] | None = []
        _all.append(self)

    def protect(self, tensors: list[torch.Tensor], *, is_message: bool) -> None:
        """A message calls `record_stream`. A collective holds its tensors until it is waited for."""
        for block in filter(None, map(memory.block_of, tensors)):
            if is_message and self._event:
                block.record_stream(self._event)
            else:
                block.strangers += 1
        self._stash = [*(self._stash or ()), *(tensor.detach() for tensor in tensors if not is_message)]

    def _let_go(self, waiter: str | None) -> None:
        """`waiter` is the stream that has waited. Without one, the tensors are held to the call's end."""
        if self._stash is None:
            return
        stash, self._stash = self._stash, None
        with native.DisableTorchFunction():
            for block in filter(None, map(memory.block_of, stash)):
                if waiter is None and self._event:
                    block.record_stream(self._event)
                block.strangers -= block.strangers > 0 and waiter in (None, block.stream)
        allocator.hold_while_referenced(self)

    def wait(self, timeout: timedelta | None = None) -> bool:
        stream = None if self._on_host and not self._event else devices.stream(self._device)
        if self._on_host and link.place() == self._place:
            link.log(Joined())
        if self._event:
            streams.wait(self._event, stream)
        if stream and (self._is_barrier or context.host_reads):
            streams.sync(stream)
        elif self._event and not self._on_host and (timeout or _is_wait_blocking()):
            streams.sync_event(self._event)
        if self._on_host or self._is_barrier or context.host_reads:
            tasks.complete(self._pending, "a barrier" if self._is_barrier else "data")
        else:
            tasks.try_to_complete(self._pending)
        inductor.note_wait([*(self._stash or ()), *self.outputs])
        self._let_go(stream)
        if not (self._event or self._on_host):
            # PyTorch returns no work for such a call.
            self.outputs = []
        return True

    def synchronize(self) -> None:
        self.wait()

    block_current_stream = synchronize

    def is_completed(self) -> bool:
        if self._on_host and self._stash is None and all(task.is_done for task in self._pending):
            # The host has waited for Gloo, which does not wait for its copy back to the GPU.
            return True
        if self._event and not (self._event in captures.events or polls.may_say_yes(self._event)):
            return False
        if not tasks.try_to_complete(self._pending):
            self._polled_since = self._polled_since or time.monotonic()
            if time.monotonic() - self._polled_since < _POLLING_SECONDS:
                return False
        if self._event:
            streams.sync_event(self._event)
        tasks.complete(self._pending)
        self._let_go(None)
        return True

    def is_success(self) -> bool:
        return True

    def exception(self) -> None:
        return None

    def result(self) -> list[torch.Tensor]:
        return self.outputs

    def get_future(self) -> Any:
        if self._on_host:
            # Its callbacks would run on a thread of Gloo's, later.
            tasks.try_to_complete(self._pending)
        is_on_gpu = self._event or not self._on_host
        future = futures.Future(devices.device_of(devices.stream(self._device)) if is_on_gpu else None)
        future.complete(self.outputs, self._event)
        if "get_future" not in sys._getframe(1).f_code.co_names:
            future.hand_to_native_code()
        self._let_go(None)
        return future


@contextlib.contextmanager
def host_reads() -> Iterator[None]:
    context.host_reads = True
    try:
        yield
    finally:
        context.host_reads = False


def install() -> None:
    for owner, name in (
        (dist, "_verify_params_across_processes"),
        (native._distributed_c10d.Reducer, "_rebuild_buckets"),
    ):

        @wrap(owner, name)
        def _(old: Function, *args: Any, **kwargs: Any) -> Any:
            with host_reads():
                return old(*args, **kwargs)
