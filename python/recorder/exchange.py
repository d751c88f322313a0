"""The data that ranks pass through the coordinator: messages, reductions and the key-value store.

It buffers without limit and orders nothing, so it grants every favour that NCCL might.
"""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

# A position on a channel, the signature of the call there, and which piece of its data. Calls that
# disagree have different keys, so their data never arrives.
Key = tuple[object, object, object]

_FOLDS: dict[str, Callable[[torch.Tensor, torch.Tensor], torch.Tensor]] = {
    "sum": torch.add,
    "avg": torch.add,
    "prod": torch.mul,
    "min": torch.minimum,
    "max": torch.maximum,
    "band": torch.bitwise_and,
    "bor": torch.bitwise_or,
    "bxor": torch.bitwise_xor,
}

# PyTorch has no arithmetic in these.
_WIDER = {
    torch.float8_e4m3fn: torch.float32,
    torch.float8_e5m2: torch.float32,
    torch.float8_e4m3fnuz: torch.float32,
    torch.float8_e5m2fnuz: torch.float32,
    torch.uint32: torch.int64,
    torch.uint64: torch.int64,
}


@dataclass
class _Cell:
    parts: dict[int, bytes] = field(default_factory=dict)
    value: bytes | None = None
    readers_left: int = 0
    waiting: list[int] = field(default_factory=list)


@dataclass
class _KeyWait:
    rank: int
    request: object
    keys: list[str]
    # Whether it has outlasted a moment at which no rank could go on.
    is_overdue: bool = False


def _fold(parts: list[bytes], op: str, dtype: torch.dtype) -> bytes:
    if not all(parts):
        return b""
    tensors = [torch.frombuffer(bytearray(part), dtype=dtype).to(_WIDER.get(dtype, dtype)) for part in parts]
    total = functools.reduce(_FOLDS[op], tensors)
    if op == "avg":
        total = torch.div(total, len(parts), rounding_mode=None if total.is_floating_point() else "trunc")
    result = bytearray(len(parts[0]))
    torch.frombuffer(result, dtype=dtype).copy_(total)
    return bytes(result)


class Exchange:
    def __init__(self, deliver: Callable[[int, object, object], None]) -> None:
        self._deliver = deliver
        self._cells: dict[Key, _Cell] = {}
        self._signatures: dict[object, object] = {}
        self._store: dict[str, bytes] = {}
        self._store_waits: list[_KeyWait] = []
        # For each group that the script builds itself, the rank in each of its places.
        self._places: dict[str, list[int | None]] = {}
        self._meetings: list[tuple[int, object, str]] = []
        self.has_mismatch = False

    def put(
        self, rank: int, key: Key, data: bytes, readers: int, fold: tuple[int, str, torch.dtype] | None
    ) -> None:
        """With `fold`, the value is a reduction of so many ranks' data, in rank order."""
        cell = self._cell(key)
        cell.parts[rank] = data
        if fold is None or len(cell.parts) == fold[0]:
            parts = [part for _, part in sorted(cell.parts.items())]
            cell.value = data if fold is None else _fold(parts, *fold[1:])
            cell.parts, cell.readers_left = {}, readers
            self._hand_out(key, cell)

    def get(self, rank: int, key: Key) -> None:
        cell = self._cell(key)
        cell.waiting.append(rank)
        if cell.value is not None:
            self._hand_out(key, cell)

    def _cell(self, key: Key) -> _Cell:
        self.has_mismatch |= self._signatures.setdefault(key[0], key[1]) != key[1]
        return self._cells.setdefault(key, _Cell())

    def _hand_out(self, key: Key, cell: _Cell) -> None:
        for rank in cell.waiting:
            self._deliver(rank, key, cell.value)
        cell.readers_left -= len(cell.waiting)
        cell.waiting = []
        if cell.readers_left <= 0:
            del self._cells[key]

    def store(self, rank: int, request: object, method: str, *args: Any) -> None:
        """One method of `torch.distributed.Store`, or a step in finding a group's members."""
        if method == "wait":
            self._store_waits.append(_KeyWait(rank, request, args[0]))
        elif method == "meet":
            self._meetings.append((rank, request, args[0]))
        elif method == "enter":
            self._deliver(rank, request, self._enter(rank, *args))
        else:
            self._deliver(rank, request, self._apply(method, *args))
        self._end_meetings()
        waits, self._store_waits = self._store_waits, []
        for wait in waits:
            if all(key in self._store for key in wait.keys):
                values = [self._store[key] for key in wait.keys]
                self._deliver(wait.rank, wait.request, (values, wait.is_overdue))
            else:
                self._store_waits.append(wait)

    def note_standstill(self) -> None:
        for wait in self._store_waits:
            wait.is_overdue = True

    def _enter(self, rank: int, name: str, place: int, size: int) -> str | None:
        places = self._places.setdefault(name, [None] * size)
        if len(places) != size:
            return f"another rank has built one of {len(places)}"
        if places[place] not in (None, rank):
            return f"rank {places[place]} of the job has taken that place"
        places[place] = rank
        return None

    def _end_meetings(self) -> None:
        meetings, self._meetings = self._meetings, []
        for rank, request, name in meetings:
            if None in self._places[name]:
                self._meetings.append((rank, request, name))
            else:
                self._deliver(rank, request, self._places[name])

    def name_absent_members(self, ranks: int) -> bool:
        """When no rank can go on. In a group of all ranks, it is plain who has not come."""
        waiting = len(self._meetings)
        for places in (self._places[name] for _, _, name in self._meetings):
            if len(places) == ranks:
                absent = (rank for rank in range(ranks) if rank not in places)
                places[:] = [next(absent) if rank is None else rank for rank in places]
        self._end_meetings()
        return len(self._meetings) < waiting

    def _apply(self, method: str, key: Any = None, value: Any = None, desired: bytes = b"") -> object:
        store = self._store
        match method:
            case "set":
                store[key] = value
            case "add":
                with contextlib.suppress(ValueError):
                    store[key] = b"%d" % (int(store.get(key, 0)) + value)
                    return int(store[key])
            case "compare_set":
                if store.get(key, b"") == value:
                    store[key] = desired
                return store.get(key, value)
            case "check":
                return all(each in store for each in key)
            case "delete_key":
                return store.pop(key, None) is not None
            case "keys":
                return list(store)
        return None
