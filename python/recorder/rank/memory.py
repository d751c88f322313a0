"""Which memory counts as the GPU's, and which bytes a tensor covers.

Every tensor is really on the CPU. A storage that stands for device memory carries a `Block`, which dies
with it, so memory that the allocator hands out again is never taken for the old.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch

from ..events import Access, Late, Lifetime, Pieces, Place, Region, Shared, place
from . import allocator, captures, link, naming, polls, site
from .allocator import Accesses, Block
from .patch import constant, native

# Memory in more pieces than this is one span, which says what its pieces are.
_MOST_RUNS = 64

DTYPES = {
    torch.bool: "u8",
    torch.uint8: "u8",
    torch.int8: "i8",
    torch.int32: "i32",
    torch.uint32: "u32",
    torch.int64: "i64",
    torch.uint64: "u64",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
    torch.float8_e4m3fn: "f8e4m3",
    torch.float8_e5m2: "f8e5m2",
}

# It is told of each access that a stream makes to shared blocks.
on_access: Callable[[Access], None] = constant()
# Whether meta tensors count as having memory.
sees_meta = False

_storage_of = native.TensorBase.untyped_storage
real_device = native.TensorBase.device.__get__


class Span(NamedTuple):
    block: Block
    start: int
    end: int
    pieces: Pieces | None = None

    def overlaps(self, other: "Span") -> bool:
        """Whether they may. It does not look at pieces."""
        return self.start < other.end and other.start < self.end

    @property
    def region(self) -> Region:
        return Region(self.block.number, self.start, self.end, self.pieces)


def tensors_in(value: object) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for each in value:
            yield from tensors_in(each)


def plain(tensor: Any) -> torch.Tensor:
    """The tensor that holds the data of a wrapper such as DTensor, or of a sparse tensor."""
    while hasattr(tensor, "__tensor_flatten__"):
        tensor = next(tensors_in([getattr(tensor, name) for name in tensor.__tensor_flatten__()[0]]))
    return tensor._values() if tensor.is_sparse else tensor  # type: ignore[no-any-return]


def storage_of(tensor: torch.Tensor) -> Any:
    """None if it has no memory. Like the rest of this module, it needs torch functions disabled."""
    tensor = plain(tensor)
    return _storage_of(tensor) if native._has_storage(tensor) and (sees_meta or not tensor.is_meta) else None


def block_of(tensor: torch.Tensor) -> Block | None:
    return getattr(storage_of(tensor), "_collcheck", None)


def device_of(tensor: torch.Tensor) -> int | None:
    with native.DisableTorchFunction():
        block = block_of(tensor)
    return block.device if block else None


def first_device(tensors: list[torch.Tensor]) -> int | None:
    for tensor in tensors:
        if (block := block_of(tensor)) is not None and block.device is not None:
            return block.device
    return None


def settle_on(storage: Any, device: int | None) -> None:
    """Gives a storage a block, unless it has one."""
    if storage is not None:
        block = getattr(storage, "_collcheck", None)
        if block is None:
            storage._collcheck = Block(device)
        elif block.device is None and device is not None:
            block.device = device
            block.allocate()
        else:
            return
        if allocator.own.pools and device is not None:
            allocator.own.pools[-1].place(storage)


def pin(tensor: torch.Tensor) -> torch.Tensor:
    """Marks memory of the host's that a copy uses while the host goes on."""
    with native.DisableTorchFunction():
        pin_storage(storage_of(tensor))
    return tensor


def pin_storage(storage: Any) -> None:
    settle_on(storage, None)
    if block := getattr(storage, "_collcheck", None):
        block.is_pinned = block.device is None


def is_pinned(tensor: torch.Tensor) -> bool:
    with native.DisableTorchFunction():
        return bool((block := block_of(tensor)) and block.is_pinned)


def spans_of(tensors: Iterable[torch.Tensor]) -> list[Span]:
    """Of the memory that has a block."""
    spans = []
    for tensor in tensors:
        if (block := block_of(tensor)) is None or (tensor := plain(tensor)).is_nested or not tensor.numel():
            continue
        size = tensor.element_size()
        first = int(tensor.storage_offset()) * size
        if tensor.is_contiguous():
            spans.append(Span(block, first, first + tensor.numel() * size))
            continue
        dims = zip(tensor.stride(), tensor.shape, strict=True)
        spans += in_pieces(block, strided(tensor, [int(tensor.storage_offset())], dims))
    return spans


def strided(tensor: torch.Tensor, starts: list[int], dims: Iterable[tuple[int, int]]) -> Pieces:
    """Elements of the tensor's storage: those at `starts`, in order, spread by each `(stride, count)`."""
    size = tensor.element_size()
    length, repeats = size, list[tuple[int, int]]()
    for stride, count in sorted(dims):
        if stride * size <= length:
            length += stride * size * (count - 1)
        elif count > 1:
            repeats.append((stride * size, count))
    runs: list[tuple[int, int]] = []
    for start in (start * size for start in starts):
        runs.append((runs.pop()[0] if runs and start <= runs[-1][1] else start, start + length))
    return Pieces(tuple(runs), tuple(repeats))


def in_pieces(block: Block, pieces: Pieces) -> list[Span]:
    if pieces.total > _MOST_RUNS:
        return [Span(block, pieces.runs[0][0], pieces.end, pieces)]
    return [Span(block, *run) for run in pieces.each()]


def log_access(stream: str, reads: list[Span], writes: list[Span]) -> None:
    """Reports device work on shared blocks. Others remember it, in case they are shared later."""
    at = site.here()
    allocator.before_work()
    polls.note_work(stream)
    check_overwritten(reads, writes)
    shared: tuple[list[Region], list[Region]] = [], []
    for is_write, spans in ((False, reads), (True, writes)):
        for block, group in itertools.groupby(spans, lambda span: span.block):
            if block.device is not None:
                use(block, stream)
            elif block.is_pinned:
                _use_pinned(block)
                if stream in captures.streams:
                    share(block)
            else:
                continue
            if block.is_shared:
                shared[is_write].extend(span.region for span in group)
                continue
            # Without the block, so that it needs no cycle collector.
            regions = tuple(span.region for span in group)
            earlier = block.earlier.setdefault((stream, is_write), {})
            # The last access to the same bytes is the one that the fewest waits follow.
            earlier.pop(regions, None)
            block.last_use = link.place()
            earlier[regions] = block.last_use, at
    if any(shared):
        link.log(access := Access(at, stream, tuple(shared[0]), tuple(shared[1])))
        on_access(access)


def use(block: Block, stream: str) -> None:
    if block.note_use(stream):
        share(block)


def _use_pinned(block: Block) -> None:
    if any(array() is not None for array in block.escaped):
        link.gap("this copies pinned memory that a plain NumPy array also holds, whose uses cannot be seen")


def note_replay(block: Block) -> None:
    """A graph uses the block, which was reported at its capture."""
    block.users[link.own.strand] = link.own.strand.segment
    _use_pinned(block)


def check_overwritten(reads: list[Span], writes: list[Span]) -> None:
    for span in reads:
        if span.block.overwritten_at:
            link.gap(
                f"this reads a graph's result after the replay at {place(span.block.overwritten_at)} of an "
                "earlier graph of its pool, which may have overwritten it"
            )
    for span in writes:
        span.block.overwritten_at = None


def log_host_access(reads: list[Span], writes: list[Span]) -> None:
    """Reports the host's use of pinned memory that a copy has used."""
    regions: tuple[list[Region], list[Region]] = [], []
    for is_write, spans in ((False, reads), (True, writes)):
        for span in spans:
            if span.block.is_pinned and any(is_write or wrote for _, wrote in span.block.earlier):
                share(span.block)
            if span.block.is_pinned and span.block.is_shared:
                regions[is_write].append(span.region)
    if any(regions):
        link.log(Access(site.here(), None, tuple(regions[0]), tuple(regions[1])))


def _uncovered(accesses: Accesses) -> list[tuple[tuple[Region, ...], tuple[Place, str]]]:
    """Whatever races with an access also races with a later one of the same stream that covers it."""
    kept, start, end = [], 0, 0
    for regions, when in reversed(accesses.items()):
        if not all(start <= it.start and it.end <= end for it in regions):
            kept.append((regions, when))
        for it in regions:
            if not it.pieces and it.end - it.start > end - start:
                start, end = it.start, it.end
    return kept[::-1]


def share(block: Block) -> None:
    """Starts to report the work on it."""
    if block.is_shared:
        return
    late: list[tuple[Place, Access | Lifetime]] = []
    for (stream, is_write), accesses in block.earlier.items():
        for regions, (where, at) in _uncovered(accesses):
            reads, writes = ((), regions) if is_write else (regions, ())
            late.append((where, Access(at, stream, reads, writes)))
    name, dtype = naming.of_block(block, storage_of)
    block.is_shared, block.earlier = True, {}
    link.log(Shared(block.number, name, DTYPES.get(dtype, "u8")))
    link.log(Late(tuple(late)))
