"""Which bytes of a tensor an operator reaches through a tensor of indices, as `cache[slots] = keys` does."""

import math
from typing import Any

import torch

from . import contents, memory, tasks
from .memory import Span
from .patch import unobserved

_BY_LIST = {"index", "index_put_", "_index_put_impl_"}
_BY_ROWS = {"index_select", "index_copy_", "index_add_", "index_fill_", "index_reduce_"}
_BY_ELEMENTS = {"gather", "scatter_", "scatter_add_", "scatter_reduce_"}
_FLAT = {"take", "put_"}
# Each indexes its first argument.
OPERATORS = {*_BY_LIST, *_BY_ROWS, *_BY_ELEMENTS, *_FLAT, "embedding"}


def reached(name: str, tensor: torch.Tensor, given: dict[str, Any]) -> list[Span] | None:
    """None if the indices have no values, so that they can reach any element."""
    indices = list(memory.tensors_in([given.get("indices"), given.get("index")]))
    if not ((whole := memory.spans_of([tensor])) and tensor.dim() and tensor.layout == torch.strided):
        return None
    has_arrived = tasks.try_to_complete(tasks.conflicts(memory.spans_of(indices), []))
    if not has_arrived or any(map(contents.is_missing, indices)):
        return None
    with unobserved():
        try:
            positions = _positions(name, tensor, given)
            offsets: Any = sum(
                each.long() % tensor.size(dim) * tensor.stride(dim) for dim, each in positions.items()
            )
        except (RuntimeError, IndexError):
            # The operator is about to refuse its arguments, in its own words.
            return None
        rest = [(tensor.stride(dim), tensor.size(dim)) for dim in range(tensor.dim()) if dim not in positions]
        starts = torch._unique(offsets + tensor.storage_offset())[0]
        if len(starts) == math.prod(tensor.size(dim) for dim in positions):
            return whole
        pieces = memory.strided(tensor, torch._C.TensorBase.tolist(starts), rest)
    # The span is that of the whole tensor, so that a schedule does not change with the data unless it must.
    start, end = min(it.start for it in whole), max(it.end for it in whole)
    return [Span(whole[0].block, start, end, pieces)] if pieces.runs else []


def _positions(name: str, tensor: torch.Tensor, given: dict[str, Any]) -> dict[int, torch.Tensor]:
    """For each dimension that is indexed, the indices. They broadcast together."""
    if name in _BY_LIST:
        listed: list[torch.Tensor | None] = []
        for index in given["indices"]:
            is_mask = index is not None and index.dtype in (torch.bool, torch.uint8)
            listed += index.nonzero().unbind(1) if is_mask else [index]
        return {dim: index for dim, index in enumerate(listed) if index is not None}
    if name == "embedding":
        return {0: given["indices"]}
    index = given["index"]
    if name in _FLAT:
        return dict(enumerate(torch.unravel_index(index % tensor.numel(), tensor.shape)))
    dim = given["dim"] % tensor.dim()
    if name in _BY_ROWS:
        return {dim: index}
    grid = torch.meshgrid([torch.arange(size) for size in index.shape], indexing="ij")
    return {**dict(enumerate(grid)), dim: index}
