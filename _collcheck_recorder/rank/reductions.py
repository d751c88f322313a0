"""Which reduction a call asks for.

PyTorch 2.8 hands a kernel the operator as an opaque object, so there it is noted on its way down. C++
that passes neither place, such as DDP's reducer, sums.
"""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist

from .patch import Function, wrap

# In the order of `ReduceOp::RedOpType`.
_NAMES = ("sum", "avg", "prod", "min", "max", "band", "bor", "bxor", "premul_sum")
_METHODS = """allreduce allreduce_coalesced reduce reduce_scatter _reduce_scatter_base
    reduce_scatter_tensor_coalesced"""


class _Asked(threading.local):
    name = "sum"


_asked = _Asked()


def name_of(reduce_op: Any) -> str:
    return _NAMES[reduce_op.op()] if reduce_op._has_method("op") else _asked.name


@contextlib.contextmanager
def asking(name: str | None) -> Iterator[None]:
    before, _asked.name = _asked.name, "prod" if name == "product" else name or _asked.name
    try:
        yield
    finally:
        _asked.name = before


def install() -> None:
    if torch.__version__ >= "2.13.0.dev0":
        return
    for method in _METHODS.split():

        @wrap(dist.ProcessGroup, method)
        def _(old: Function, *args: Any, **kwargs: Any) -> Any:
            ops = [getattr(value, "reduceOp", value) for value in (*args, *kwargs.values())]
            kinds = [getattr(op, "op", op) for op in ops]
            names = [_NAMES[int(kind)] for kind in kinds if type(kind).__name__ == "RedOpType"]
            with asking(names[0] if names else None):
                return old(*args, **kwargs)
