"""`torch.cuda.MemPool`, and its registration with NCCL.

PyTorch registers each of a pool's segments, also those that it gets later (`registerMemPool`). With `symm`
that makes a window, for which all members wait. Segments have the sizes of `CUDACachingAllocator.cpp`.
"""

import itertools
import weakref
from dataclasses import dataclass
from typing import Any

import torch

from ..events import Group, Shared, Window
from . import allocator, devices, link, site
from .patch import constant, rebase, replace

_MIB = 1 << 20
_ids = itertools.count(1)
_pools: weakref.WeakValueDictionary[object, "Pool"] = weakref.WeakValueDictionary()


def new_id() -> tuple[int, int]:
    return 0, next(_ids)


def rounded(size_bytes: int, unit: int = 512) -> int:
    return -(-size_bytes // unit) * unit


@dataclass
class _Segment:
    block: int
    size_bytes: int
    # The stream, and whether it is for small tensors.
    kind: tuple[str, bool]
    used_bytes: int = 0

    def add(self, size_bytes: int) -> None:
        self.used_bytes += size_bytes


class Pool:
    def __init__(self, allocator: object = None, *_: object) -> None:
        self._id, self._allocator = new_id(), allocator
        self._segments: list[_Segment] = []
        # The groups on which its segments are windows, each with its GPU.
        self._groups: dict[Group, int] = {}
        _pools[self._id] = self

    id = property(lambda pool: pool._id)
    allocator = property(lambda pool: pool._allocator)
    use_count = constant(1)

    def place(self, storage: Any) -> None:
        if not (size := rounded(storage.nbytes())):
            return
        kind = storage._collcheck.stream, size <= _MIB
        fitting = [it for it in self._segments if it.kind == kind and it.used_bytes + size <= it.size_bytes]
        segment = min(fitting, key=lambda it: it.size_bytes - it.used_bytes, default=None)
        if segment is None:
            whole = 20 * _MIB if _MIB < size < 10 * _MIB else rounded(size, 2 * _MIB)
            self._segments.append(segment := _Segment(allocator.next_number(), whole, kind))
            for group in self._groups:
                self._log("register", group, [segment])
        segment.add(size)
        weakref.finalize(storage, segment.add, -size)

    def register(self, group: Group, gpu: int) -> None:
        if group not in self._groups:
            self._groups[group] = gpu
            self._log("register", group, self._segments)

    def deregister(self, group: Group) -> None:
        if group in self._groups:
            self._log("deregister", group, self._segments)
            del self._groups[group]

    def _log(self, verb: Any, group: Group, segments: list[_Segment]) -> None:
        for segment in segments:
            link.log(Shared(segment.block, "pool_segment", "u8"))
            link.log(Window(site.here(), verb, group, self._groups[group], segment.block, segment.size_bytes))


def _begin(device: int, pool: object) -> None:
    if device != devices.current.device:
        link.unsupported("a memory pool on a GPU other than the current one")
    allocator.own.pools.append(_pools[pool])


def install() -> None:
    module = torch.cuda.memory
    replace(module, "MemPool", rebase(module.MemPool, Pool))
    replace(module, "_cuda_beginAllocateCurrentThreadToPool", _begin)
    replace(module, "_cuda_endAllocateToPool", lambda *_: allocator.own.pools.pop())
    replace(module, "_cuda_releasePool", constant())
