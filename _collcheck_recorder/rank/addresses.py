"""Tensors as a CUDA graph holds them: by their addresses, which keep no allocation alive."""

import weakref
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from . import allocator, contents, memory
from .captures import Capture


class Address:
    """One allocation's memory, which a replay uses even after it has been freed."""

    def __init__(self, storage: Any) -> None:
        block = storage._collcheck
        self._storage, self._number, self.size_bytes = weakref.ref(storage), block.number, storage.nbytes()
        self._is_missing = getattr(storage, "_collcheck_missing", False)
        # The graph in whose pool it is.
        self.graph: str | None = block.graph
        self.free: allocator.Free | None = None
        self._spare = storage if block.device is None else None

    def live_storage(self) -> Any:
        storage = self._storage()
        return storage if storage is not None and storage._collcheck.number == self._number else None

    def storage(self) -> Any:
        if (storage := self.live_storage()) is not None:
            return storage
        if self._spare is None:
            if self._is_missing or (contents.is_on and self.size_bytes > contents.MOST_OTHER_BYTES):
                self._spare = contents.new_storage(self.size_bytes)
            else:
                self._spare = torch.zeros(self.size_bytes, dtype=torch.uint8).untyped_storage()
            memory.settle_on(self._spare, None)
        return self._spare


@dataclass
class _View:
    address: Address
    dtype: torch.dtype
    layout: tuple[Any, ...]

    def tensor(self) -> torch.Tensor:
        return torch.empty(0, dtype=self.dtype).set_(self.address.storage(), *self.layout)


def freeze(capture: Capture, value: Any) -> Any:
    """The value, with addresses for its tensors. Like `thaw`, it must run unobserved."""

    def view(tensor: torch.Tensor) -> object:
        block = memory.block_of(tensor)
        if block is None or (block.device is None and not block.is_pinned):
            # Such as a number that a kernel is given.
            return contents.clone(tensor)
        if tensor.layout != torch.strided or tensor.is_nested:
            return tensor
        block.address = block.address or Address(memory.storage_of(tensor))
        capture.addresses[block.number] = block.address
        return _View(block.address, tensor.dtype, (tensor.storage_offset(), tensor.shape, tensor.stride()))

    return tree_map_only(torch.Tensor, view, value)


def thaw(value: Any) -> Any:
    return tree_map_only(_View, _View.tensor, value)
