"""Triton's kernels run in Triton's own interpreter, which tells us each address that they load and store."""

import threading
from collections.abc import Iterator
from typing import Any

import torch

from ...events import Pieces
from .. import captures, contents, devices, futures, link, memory, tasks
from ..memory import Span
from ..patch import Function, after_import, constant, native, replace, unobserved, wrap
from . import stand_ins


class _Argument:
    """The memory behind a tensor that a kernel is given."""

    def __init__(self, tensor: torch.Tensor) -> None:
        import numpy

        storage = memory.storage_of(tensor)
        self.whole = Span(storage._collcheck, 0, storage.nbytes())
        self._first = storage.data_ptr()
        # For reads and for writes, a flag for each byte, between two that stay clear.
        self._touched = numpy.zeros((2, storage.nbytes() + 2), numpy.int8)

    def touch(self, addresses: Any, size: int, is_write: bool) -> int:
        """Returns how many of them are in this memory."""
        offsets = addresses.astype("int64") - self._first
        offsets = offsets[(offsets >= 0) & (offsets + size <= self.whole.end)]
        for byte in range(size):
            self._touched[int(is_write), offsets + byte + 1] = 1
        return len(offsets)

    def spans(self, is_write: bool) -> list[Span]:
        flags = self._touched[int(is_write)]
        edges = (flags[1:] != flags[:-1]).nonzero()[0].tolist()
        runs = tuple(zip(edges[::2], edges[1::2], strict=True))
        return memory.in_pieces(self.whole.block, Pieces(runs, ()))


# The interpreter changes Triton's own modules while it runs, so there is one launch at a time.
_lock = threading.Lock()
_name = ""
_arguments: list[_Argument] = []


def _tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, list | tuple):
        for each in value:
            yield from _tensors_in(each)
    elif isinstance(value, torch.Tensor):
        yield value
    elif isinstance(getattr(value, "base", None), torch.Tensor):
        # A descriptor, or a tensor with another dtype.
        yield value.base


def _touch(pointers: Any, mask: Any, *ways: bool) -> None:
    import numpy

    addresses = (
        pointers.data if mask is None else pointers.data[numpy.broadcast_to(mask.data, pointers.data.shape)]
    )
    size = max(1, pointers.get_element_ty().primitive_bitwidth // 8)
    for is_write in ways:
        if sum(each.touch(addresses, size, is_write) for each in _arguments) < addresses.size:
            stand_ins.missing(_name, "which uses memory outside the tensors that it is given")


def _launch(old: Function, executor: Any, *args: Any, **kwargs: Any) -> None:
    global _name, _arguments
    if native._get_dispatch_mode(native._TorchDispatchModeKey.FAKE):
        # Dynamo runs a `triton_op` so, to learn the shapes of its results.
        return
    name = f"{executor.fn.__module__}.{executor.fn.__name__}"
    with unobserved():
        tensors = [it for it in _tensors_in((args, [*kwargs.values()])) if memory.storage_of(it).nbytes()]
        if any(memory.device_of(it) is None and not memory.is_pinned(it) for it in tensors):
            raise ValueError("Pointer argument cannot be accessed from Triton (cpu tensor?)")
        if any(map(contents.is_missing, tensors)):
            stand_ins.missing(name, "which Triton's interpreter cannot run on tensors without contents")
        arguments = [_Argument(it) for it in {memory.block_of(it): it for it in tensors}.values()]
        stream, whole = devices.stream(), [each.whole for each in arguments]
        if stream in captures.streams:
            stand_ins.missing(name, "which Triton's interpreter cannot run in a CUDA graph")
        # What it uses is known only once it has run, so it cannot be put off.
        blockers = tasks.conflicts([], whole)
        if not tasks.try_to_complete(blockers):
            link.gap("the host waited at this Triton kernel for its data, where a GPU's would have gone on")
            tasks.complete(blockers)
        with _lock:
            _name, _arguments = name, arguments
            try:
                old(executor, *args, **kwargs)
            except Exception as error:
                if type(error).__name__ != "InterpreterError":
                    raise
                stand_ins.missing(name, f"on which Triton's interpreter fails with {str(error)[:200]}")
            finally:
                _arguments = []
        reads, writes = ([span for it in arguments for span in it.spans(way)] for way in (False, True))
        futures.await_unseen(reads + writes)
        memory.log_access(stream, reads, writes)


def _watch(module: Any) -> None:
    # It needs Triton and NumPy.
    from . import narrow_floats

    narrow_floats.install(module)
    # Our tensors are the host's already.
    replace(module.GridExecutor, "_init_args_hst", lambda _, args, kwargs: (args, kwargs))
    replace(module.GridExecutor, "_restore_args_dev", constant())
    wrap(module.GridExecutor, "__call__")(_launch)
    # Each with the places of its pointers and its mask among its arguments, and whether it reads or writes.
    for name, pointers, mask, ways in (
        ("create_masked_load", 1, 2, (False,)),
        ("create_masked_store", 1, 3, (True,)),
        ("create_atomic_cas", 1, 0, (False, True)),
        ("create_atomic_rmw", 2, 4, (False, True)),
    ):
        _watch_access(module.InterpreterBuilder, name, pointers, mask, ways)


def _watch_access(builder: type, name: str, pointers: int, mask: int, ways: tuple[bool, ...]) -> None:
    @wrap(builder, name)
    def _(old: Function, *args: Any, **kwargs: Any) -> Any:
        _touch(args[pointers], args[mask] if mask else None, *ways)
        return old(*args, **kwargs)


def _skip_tuning(module: Any) -> None:
    @wrap(module.Autotuner, "_bench")
    def _(old: Function, *args: Any, **kwargs: Any) -> list[float]:
        # All are as fast, so the first is chosen.
        return [1.0, 1.0, 1.0]


def install() -> None:
    after_import("triton.runtime.interpreter", _watch)
    after_import("triton.runtime.autotuner", _skip_tuning)
