"""Fake and meta tensors that a script uses in place of real ones, with `--shapes-only`."""

import contextlib
import sys
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from . import devices, link, memory, placement, site
from .patch import Function, native, wrap
from .schemas import Kind


def has_meta(args: Any, kwargs: dict[str, Any]) -> bool:
    """It needs torch functions disabled."""
    if (device := kwargs.get("device")) is not None:
        return bool(device.type == "meta")
    return any(tensor.is_meta for tensor in memory.tensors_in(args))


def run_on_meta(func: Any, kind: Kind, args: Any, kwargs: dict[str, Any]) -> Any:
    """Meta tensors are taken to be on the current GPU, in memory that no other tensor is given."""
    if func.namespace == "c10d":
        link.note("this call on meta tensors was recorded as if they were on the GPU")
        _settle(list(memory.tensors_in(args)))
        return func._op_dk(native.DispatchKey.CPU, *args, **kwargs)
    result = func(*args, **kwargs)
    if not (kind.is_no_work or placement.intent.is_truthful):
        targets, sources = kind.targets_and_sources(args, kwargs)
        reads = _settle([] if kind.is_shape_only else sources)
        writes = _settle(targets or list(memory.tensors_in(result)))
        if "empty" not in kind.name:
            memory.log_access(devices.stream(), memory.spans_of(reads), memory.spans_of(writes))
    return result


def _settle(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    """Returns those that are meta tensors."""
    tensors = [tensor for tensor in tensors if tensor.is_meta]
    for tensor in tensors:
        if memory.block_of(tensor) is None:
            memory.settle_on(memory.storage_of(tensor), devices.current.device)
            if block := memory.block_of(tensor):
                block.heap, block.allocation = block.heap._replace(pool="meta"), None
    return tensors


def _is_the_scripts() -> bool:
    """Whether the script's own code calls, and not a library that traces."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith((site.OURS, contextlib.__file__)):
        frame = frame.f_back
    return frame is site.user_frame() and "-packages" not in frame.f_code.co_filename


def install() -> None:
    """The script's `FakeTensorMode` is left out, since large tensors cost nothing without it."""
    memory.sees_meta = True

    @wrap(FakeTensorMode, "__enter__")
    def _(old: Function, mode: Any) -> Any:
        vars(mode).setdefault("_collcheck_left_out", []).append(is_left_out := _is_the_scripts())
        return mode if is_left_out else old(mode)

    @wrap(FakeTensorMode, "__exit__")
    def _(old: Function, mode: Any, *failure: object) -> Any:
        return None if mode._collcheck_left_out.pop() else old(mode, *failure)

    @wrap(FakeTensorMode, "from_tensor")
    def _(old: Function, mode: Any, tensor: torch.Tensor, **kwargs: Any) -> Any:
        return tensor if _is_the_scripts() else old(mode, tensor, **kwargs)
