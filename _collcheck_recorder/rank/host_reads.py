"""The ways in which the host reads a tensor without an operator, or with the modes off."""

import threading
from typing import Any

import torch

from . import devices, futures, link, memory, streams, tasks
from .patch import Function, native, wrap


class _Reading(threading.local):
    active = False


_is_reading = _Reading()


def read(tensor: torch.Tensor, *, is_view: bool = False) -> None:
    """Reports the read, and waits for the real value."""
    with native.DisableTorchFunction():
        reads = [] if tensor.is_meta else memory.spans_of([tensor])
    if reads and (device := reads[0].block.device) is not None:
        futures.await_unseen(reads)
        memory.log_access(devices.stream(device), reads, [])
        streams.sync(devices.stream(device))
    elif not is_view:
        memory.log_host_access(reads, [])
    tasks.complete(tasks.conflicts(reads, []))


def unwatched(data: Any) -> Any:
    """The tensor for one of `arrays`, which needs NumPy and so may not have been imported."""
    return data.as_tensor() if type(data).__module__ == f"{__package__}.arrays" else data


def read_elements(data: object) -> None:
    """As `torch.tensor([loss, count])` does."""
    if isinstance(data, list | tuple):
        for tensor in memory.tensors_in(data):
            if not hasattr(tensor, "__tensor_flatten__"):
                read(tensor)


def install() -> None:
    for name in ("tolist", "numpy", "__repr__", "__reduce_ex__"):

        @wrap(torch.Tensor, name)
        def _(old: Function, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
            # A wrapper's data may have a wait still to come, which its own method makes.
            # Our mode is handed such a call and makes it again, which must not count twice.
            if not hasattr(tensor, "__tensor_flatten__") and not _is_reading.active:
                read(tensor, is_view=old.__name__ == "numpy")
            before, _is_reading.active = _is_reading.active, not hasattr(tensor, "__tensor_flatten__")
            try:
                return old(tensor, *args, **kwargs)
            finally:
                _is_reading.active = before

    @wrap(torch.Tensor, "numpy")
    def _(old: Function, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        array = old(tensor, *args, **kwargs)
        if not memory.is_pinned(tensor) or hasattr(array, "as_tensor"):
            return array
        from .arrays import Watched

        with native.DisableTorchFunction():
            return Watched(array, memory.storage_of(tensor))

    @wrap(torch.Tensor, "__array__")
    def _(old: Function, *args: Any, **kwargs: Any) -> Any:
        return old(*args, **kwargs).__array__()

    for owner, name in ((torch.Tensor, "__dlpack__"), (torch.utils.dlpack, "to_dlpack")):

        @wrap(owner, name)
        def _(old: Function, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
            if tensor.is_cuda or tensor.is_pinned():
                link.unsupported("handing this memory to other code by DLPack")
            return old(tensor, *args, **kwargs)

    @wrap(torch, "from_numpy")
    def _(old: Function, array: Any) -> Any:
        return old(array) if (tensor := unwatched(array)) is array else tensor
