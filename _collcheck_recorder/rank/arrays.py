"""NumPy's view of pinned memory, as an object that reports the host's reads and writes.

It is no subclass of `ndarray`, since NumPy would then reach the data without asking it.
"""

import contextlib
import operator
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map

from . import memory, tasks
from .memory import Span
from .patch import Function, native, unobserved

# Methods and functions that change their first argument.
_WRITERS = {"fill", "put", "copyto", "putmask", "place", "fill_diagonal", "put_along_axis", "at"}
_SORTERS = {"sort", "partition"}
_SHAPE_ONLY = {"shape", "ndim", "size", "result_type", "empty_like", "zeros_like", "ones_like", "full_like"}


class _Owner:
    """The base of a plain array, which lives for as long as any view of that does."""

    def __init__(self, array: Any) -> None:
        self.array, self.__array_interface__ = array, array.__array_interface__


class Watched(np.lib.mixins.NDArrayOperatorsMixin):
    __class__ = np.ndarray  # type: ignore[assignment]

    def __init__(self, array: Any, storage: Any) -> None:
        self._array, self._storage = array, storage

    def as_tensor(self) -> torch.Tensor:
        with unobserved():
            alias = native._VariableFunctions.from_numpy(self._array)
            offset = (
                (alias.data_ptr() - self._storage.data_ptr()) // alias.element_size() if alias.numel() else 0
            )
            return torch.empty(0, dtype=alias.dtype).set_(self._storage, offset, alias.shape, alias.stride())

    def _spans(self) -> list[Span]:
        with contextlib.suppress(TypeError, ValueError), unobserved():
            return memory.spans_of([self.as_tensor()])
        return [Span(self._storage._collcheck, 0, self._storage.nbytes())]

    def _part(self, key: Any) -> "Watched":
        """The elements that an index names, or all of them if it has arrays."""
        keys = key if isinstance(key, tuple) else (key,)
        if all(
            each is None or each is ... or type(each) in (int, slice) or isinstance(each, np.integer)
            for each in keys
        ):
            return Watched(self._array[keys if ... in keys else (*keys, ...)], self._storage)
        return self

    def __getitem__(self, key: Any) -> Any:
        part = self._part(key)
        if part is self:
            return _call(operator.getitem, (self, key), {})
        return part if part.ndim else _call(operator.getitem, (part, ()), {})

    def __setitem__(self, key: Any, value: Any) -> None:
        part = self._part(key)
        _call(operator.setitem, (part, key if part is self else ..., value), {}, part)

    def __len__(self) -> int:
        return len(self._array)

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        return _call(getattr(ufunc, method), args, kwargs, args[0] if method in _WRITERS else None)

    def __array_function__(self, func: Function, types: object, args: Any, kwargs: dict[str, Any]) -> Any:
        if func.__name__ in _SHAPE_ONLY:
            return func(*tree_map(_plain, args), **tree_map(_plain, kwargs))
        return _call(func, args, kwargs, args[0] if func.__name__ in _WRITERS else None)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        _access(self._spans(), [])
        block, owner = self._storage._collcheck, _Owner(self._array)
        block.escaped = (*(each for each in block.escaped if each()), weakref.ref(owner))
        return (np.array if copy else np.asarray)(owner, dtype)

    def __buffer__(self, flags: int) -> memoryview:
        return memoryview(self.__array__())

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.copy().__reduce_ex__(protocol)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in ("ctypes", "data", "flat"):
            return getattr(self.__array__(), name)
        if not callable(value := getattr(self._array, name)):
            return Watched(value, self._storage) if type(value) is np.ndarray else value
        method, target = getattr(np.ndarray, name), self if name in _WRITERS | _SORTERS else None
        return lambda *args, **kwargs: _call(method, (self, *args), kwargs, target)


def _reading(method: Function) -> Function:
    return lambda *args: _call(method, args, {})


for _name in ("__bool__", "__int__", "__float__", "__index__", "__repr__", "__str__", "__format__"):
    setattr(Watched, _name, _reading(getattr(np.ndarray, _name)))


def _plain(value: Any) -> Any:
    return value._array if type(value) is Watched else value


def _spans_in(values: object) -> list[Span]:
    return [span for each in tree_leaves(values) if type(each) is Watched for span in each._spans()]


def _access(reads: list[Span], writes: list[Span]) -> None:
    memory.log_host_access(reads, writes)
    tasks.complete(tasks.conflicts(reads, writes))


def _call(func: Function, args: Any, kwargs: dict[str, Any], target: object = None) -> Any:
    """One that only makes a view reads nothing."""
    reads, writes = _spans_in((args, kwargs)), _spans_in((target, kwargs.get("out")))
    tasks.complete(tasks.conflicts(reads, writes))
    watched = [each for each in tree_leaves((args, kwargs)) if type(each) is Watched]

    def watch(value: Any) -> Any:
        owners = (it for it in watched if type(value) is np.ndarray and np.may_share_memory(value, it._array))
        return next((Watched(value, owner._storage) for owner in owners), value)

    result = tree_map(watch, func(*tree_map(_plain, args), **tree_map(_plain, kwargs)))
    if writes or not _spans_in(result):
        _access(reads, writes)
    return result
