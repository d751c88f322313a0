"""Which reduction a call asks for.

A kernel gets the operator as an opaque object. That hides the factor of `PREMUL_SUM`, and in PyTorch 2.8 the
operator too, so both are noted on their way down. C++ that passes neither place, such as DDP's reducer, sums.
"""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist

from . import link
from .patch import Function, wrap

Factor = float | torch.Tensor

# In the order of `ReduceOp::RedOpType`.
_NAMES = ("sum", "avg", "prod", "min", "max", "band", "bor", "bxor", "premul_sum")


class _Asked(threading.local):
    name = "sum"
    factor: Factor | None = None


_asked = _Asked()


def name_of(reduce_op: Any) -> str:
    return _NAMES[reduce_op.op()] if reduce_op._has_method("op") else _asked.name


def factor() -> Factor:
    """That of the running call of `PREMUL_SUM`."""
    if _asked.factor is None:
        link.unsupported(
            "`PREMUL_SUM` through this operator, which hides its factor; use `dist.all_reduce` or the like"
        )
    return _asked.factor


@contextlib.contextmanager
def asking(name: str | None, factor: Factor | None = None) -> Iterator[None]:
    before = _asked.name, _asked.factor
    if isinstance(name, str):
        _asked.name, _asked.factor = "prod" if name == "product" else name, factor
    try:
        yield
    finally:
        _asked.name, _asked.factor = before


def _reducing(old: Function, *args: Any, **kwargs: Any) -> Any:
    for value in (*args, *kwargs.values()):
        op = getattr(value, "reduceOp", value)
        state: Any = op.__getstate__() if type(op) is dist.ReduceOp else (op, None)
        kind, factor = state
        if type(kind).__name__ == "RedOpType":
            with asking(_NAMES[int(kind)], factor):
                return old(*args, **kwargs)
    return old(*args, **kwargs)


def install() -> None:
    for name in list(vars(dist.ProcessGroup)):
        if name.lstrip("_").startswith(("allreduce", "all_reduce", "reduce")) and not name.endswith("__"):
            wrap(dist.ProcessGroup, name)(_reducing)
