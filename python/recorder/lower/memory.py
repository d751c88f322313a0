"""Buffers for the allocations that communication uses."""

from collections import defaultdict
from collections.abc import Iterable

from ..events import Access, Event, Launch, Region, Shared
from .words import Names


def with_earlier_accesses(log: list[Event]) -> list[Event]:
    """Puts the accesses that a rank reported late where they happened."""
    late: dict[int, list[Access]] = defaultdict(list)
    for event in log:
        if isinstance(event, Shared):
            for position, access in event.earlier:
                late[position].append(access)
    return [each for position, event in enumerate(log) for each in (*late.get(position, ()), event)]


def _size_bytes(dtype: str) -> int:
    return 1 if dtype.startswith("f8") else int(dtype.lstrip("biuf")) // 8


class Buffers:
    """A block takes the dtype of its first call. Ranks' blocks share a buffer if they can share its name."""

    def __init__(self, logs: list[list[Event]]) -> None:
        self._of_block: dict[tuple[int, int], str] = {}
        self._dtypes: dict[str, str] = {}
        self._lengths: dict[str, int] = {}
        names = Names()
        handed_out: dict[tuple[str, str], list[str]] = defaultdict(list)
        for rank, log in enumerate(logs):
            wishes = {event.block: event.name for event in log if isinstance(event, Shared)}
            used: dict[tuple[str, str], int] = defaultdict(int)
            for call in (call for event in log if isinstance(event, Launch) for call in event.calls):
                for region in (call.input, call.output, *call.reads, *call.writes):
                    if region is None or (rank, region.block) in self._of_block:
                        continue
                    kind = wishes.get(region.block, "tensor"), call.dtype
                    if used[kind] == len(handed_out[kind]):
                        handed_out[kind].append(names.fresh(kind[0]))
                    name = self._of_block[rank, region.block] = handed_out[kind][used[kind]]
                    self._dtypes[name] = call.dtype
                    used[kind] += 1

    def declarations(self) -> list[str]:
        """Of the buffers that have been named so far."""
        return [f"buffer {name} {self._dtypes[name]} {length}" for name, length in self._lengths.items()]

    def fits(self, rank: int, region: Region, dtype: str) -> bool:
        """Whether a call of this dtype can name the region as its `in` or `out`."""
        return self._dtypes[self._of_block[rank, region.block]] == dtype and not region.start % _size_bytes(
            dtype
        )

    def ranges(self, rank: int, regions: Iterable[Region]) -> list[str]:
        merged: list[Region] = []
        for region in sorted(regions):
            if merged and merged[-1].block == region.block and region.start <= merged[-1].end:
                merged[-1] = merged[-1]._replace(end=max(merged[-1].end, region.end))
            elif (rank, region.block) in self._of_block:
                merged.append(region)
        return [self.range(rank, region) for region in merged]

    def range(self, rank: int, region: Region) -> str:
        name = self._of_block[rank, region.block]
        size = _size_bytes(self._dtypes[name])
        start, end = region.start // size, -(-region.end // size)
        self._lengths[name] = max(self._lengths.get(name, 0), end)
        return f"{name}[{start}..{end}]"
