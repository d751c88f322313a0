"""The default group's key-value store. It lives in the coordinator, which sees a rank wait on it."""

import itertools
from collections.abc import Iterable
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from torch._C._distributed_c10d import Store as BaseStore

from . import link

_requests = itertools.count()


def _ask(method: str, *args: object, soft: bool = False, what: str | None = None) -> Any:
    answers: list[object] = []
    request = "store", next(_requests)
    link.expect(request, answers.append)
    link.send(("store", request, method, *args))
    if not link.wait(lambda: bool(answers), what or f"the store's keys {args[:1]}", soft=soft):
        raise dist.DistStoreError(f"wait timeout, keys: {args[0]}")
    return answers[0]


def meet_at(name: str, awaited: Iterable[int]) -> None:
    """Says that this rank has come there, and waits for those ranks."""
    _ask("set", f"{name}/{link.rank}", b"")
    _ask("wait", [f"{name}/{rank}" for rank in awaited])


def enter(name: str, rank: int, size: int) -> str | None:
    """Takes a place in a group that the script builds itself. Returns why it cannot, if so."""
    return _ask("enter", name, rank, size)  # type: ignore[no-any-return]


def meet(name: str, what: str) -> tuple[int, ...]:
    """Waits for the members of that group."""
    return tuple(_ask("meet", name, what=what))


def _bytes(value: str | bytes) -> bytes:
    return value.encode() if isinstance(value, str) else bytes(value)


class Store(BaseStore):
    def __init__(self, prefix: str) -> None:
        super().__init__()
        self._prefix = prefix

    def _all(self, keys: list[str]) -> list[str]:
        return [self._prefix + key for key in keys]

    def set(self, key: str, value: str | bytes) -> None:
        _ask("set", self._prefix + key, _bytes(value))

    def get(self, key: str) -> bytes:
        return self._await([key], soft=False)[0]

    def add(self, key: str, value: int) -> int:
        if (total := _ask("add", self._prefix + key, value)) is None:
            raise dist.DistStoreError(f"the store's key {key!r} does not hold a number")
        return int(total)

    def compare_set(self, key: str, expected: str | bytes, desired: str | bytes) -> bytes:
        return bytes(_ask("compare_set", self._prefix + key, _bytes(expected), _bytes(desired)))

    def check(self, keys: list[str]) -> bool:
        return bool(_ask("check", self._all(keys)))

    def wait(self, keys: list[str], timeout: timedelta | None = None) -> None:
        """A timeout runs out when no rank can go on."""
        self._await(keys, soft=timeout is not None)

    def _await(self, keys: list[str], *, soft: bool) -> list[bytes]:
        values, is_overdue = _ask("wait", self._all(keys), soft=soft)
        if is_overdue:
            link.gap(
                "this waits for a key of the store that another rank sets only after a call which cannot "
                "finish yet. That hangs if the call holds its host, and a schedule cannot show it"
            )
        return list(values)

    def delete_key(self, key: str) -> bool:
        return bool(_ask("delete_key", self._prefix + key))

    def list_keys(self) -> list[str]:
        return [key.removeprefix(self._prefix) for key in _ask("keys") if key.startswith(self._prefix)]

    def num_keys(self) -> int:
        return len(self.list_keys())

    def clone(self) -> "Store":
        return self
