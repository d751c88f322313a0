"""Where missing contents leave tensors for Python, and where missing numbers come back."""

import contextlib
import functools
import json
import math
import numbers
from collections.abc import Iterator
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
import torch.multiprocessing.reductions

from . import contents, link, memory, missing, site
from .missing import MissingFloat, MissingNumber
from .patch import Function, after_import, native, unobserved, wrap

_SUMMARIES = ("mean", "average", "median", "std", "var", "sum", "min", "max")


def lacks(tensor: object) -> bool:
    if not isinstance(tensor, torch.Tensor):
        return False
    with native.DisableTorchFunction():
        return not tensor.is_meta and contents.is_missing(tensor)


@contextlib.contextmanager
def _reading_zeros() -> Iterator[None]:
    before, contents.call.may_read, contents.call.has_read = contents.call.may_read, True, False
    try:
        yield
    finally:
        contents.call.may_read = before


def _number_in(tensor: torch.Tensor) -> MissingNumber:
    link.note("values that were computed from missing contents were read, and are shown as <missing> or nan")
    return missing.number(tensor.is_floating_point() or tensor.is_complex(), str(site.here()))


def call(func: Function, args: tuple[Any, ...], kwargs: dict[str, Any], is_from_data: bool) -> Any:
    """Calls a function of PyTorch's, which may be given missing numbers."""
    if test := _finite_test(func, args):
        return _as_if_finite(func(*args, **kwargs), test)
    if not (missing.has_any or is_from_data):
        return func(*args, **kwargs)
    found = []

    def replace(value: Any, is_data: bool, is_nested: bool = False) -> Any:
        """Any other integer may be a size or an index, and is left to stop the rank."""
        if type(value) in (list, tuple):
            return type(value)(replace(each, is_data, True) for each in value)
        if isinstance(value, MissingNumber if is_data else MissingFloat):
            found.append(value)
            return missing.stand_in(value)
        if is_from_data and is_nested and lacks(value):
            found.append(value)
            with unobserved():
                return torch.ones(value.shape, dtype=value.dtype)
        return value

    is_assignment = getattr(func, "__name__", "") == "__setitem__"
    plain_args = [replace(each, is_from_data or (is_assignment and k == 2)) for k, each in enumerate(args)]
    plain_kwargs = {name: replace(each, name == "data") for name, each in kwargs.items()}
    if not found:
        return func(*args, **kwargs)
    with missing.given_to_tensors():
        return func(*plain_args, **plain_kwargs)


def _finite_test(func: Function, args: tuple[Any, ...]) -> str | None:
    """The test that has the call's answer for finite values, as `isnan` has that of `x != x`."""
    name = getattr(func, "__name__", "").strip("_")
    if name in ("eq", "ne") and len(args) == 2:
        if args[0] is args[1]:
            return "isfinite" if name == "eq" else "isnan"
        if type(args[1]) is float and math.isinf(args[1]):
            return "isinf" if name == "eq" else "isfinite"
    return name if name in missing.IF_FINITE else None


def _as_if_finite(result: torch.Tensor, test: str) -> torch.Tensor:
    if lacks(result):
        answer = missing.assume_finite(test)
        with unobserved():
            tensor = memory.plain(result)
            if tensor.nbytes > contents.MOST_OTHER_BYTES:
                tensor.as_strided_(tensor.shape, [0] * tensor.dim())
            tensor.fill_(answer)
            memory.storage_of(tensor)._collcheck_missing = False
    return result


def converted(kind: Function, value: Any) -> Any:
    """`float(value)` or `int(value)`."""
    if lacks(value):
        value = value.item()
    if isinstance(value, MissingNumber) and kind in (int, float):
        return missing.number(kind is float, value.origin)
    return kind(value)


def restored(like: torch.Tensor, shape: tuple[int, ...], requires_grad: bool) -> torch.Tensor:
    """What a tensor without contents is pickled as. No other Python can take it for a real one."""
    tensor = like.new_empty(shape)
    with unobserved():
        contents.drop(tensor)
    return tensor.requires_grad_(requires_grad)


def _reduced(tensor: torch.Tensor) -> tuple[Any, ...]:
    # The empty tensor is there for its device, which `map_location` may change.
    return restored, (tensor.detach().new_empty(0), tuple(tensor.shape), tensor.requires_grad)


def _is_plain_and_lacks(tensor: torch.Tensor) -> bool:
    """A wrapper's own method comes back here with the tensor that it holds."""
    return not hasattr(tensor, "__tensor_flatten__") and lacks(tensor)


def _passing_on(name: str, old: Function) -> Function:
    """A function of numbers, which would read a missing float as NaN."""

    @functools.wraps(old)
    def function(*args: Any, **kwargs: Any) -> Any:
        if name in ("fsum", "prod") and args:
            args = (list(args[0]), *args[1:])
        for value in (it for each in args for it in (each if type(each) in (list, tuple) else [each])):
            value = value.item() if lacks(value) and value.numel() == 1 else value
            if isinstance(value, MissingNumber):
                if name in missing.IF_FINITE:
                    return missing.assume_finite(name)
                if kwargs.get("axis") is None and name not in ("frexp", "modf"):
                    return missing.number(name not in ("floor", "ceil", "trunc"), value.origin)
                value.stop("a result")
        return old(*args, **kwargs)

    return function


def _watch_math() -> None:
    scripted: Any = torch.jit._builtins
    for name, old in list(vars(math).items()):
        if callable(old) and not name.startswith("_"):
            setattr(math, name, new := _passing_on(name, old))
            # TorchScript knows them by their identity.
            if operator := scripted._find_builtin(old):
                scripted._register_builtin(new, operator)


def _watch_numpy(numpy: Any) -> None:
    for name in _SUMMARIES:
        setattr(numpy, name, _passing_on(name, getattr(numpy, name)))


def _watch_tensorboard(writer: Any) -> None:
    @wrap(writer.SummaryWriter, "add_scalar")
    def _(old: Function, *args: Any, **kwargs: Any) -> Any:
        def shown(value: Any) -> Any:
            value = value.item() if lacks(value) else value
            return math.nan if isinstance(value, MissingNumber) else value

        return old(*map(shown, args), **{name: shown(value) for name, value in kwargs.items()})


def install() -> None:
    """Before `host_reads`, whose wrappers wait for the contents first."""

    @wrap(torch.Tensor, "item")
    def _(old: Function, tensor: torch.Tensor) -> Any:
        with _reading_zeros():
            value = old(tensor)
        return _number_in(tensor) if contents.call.has_read else value

    @wrap(torch.nn.init, "_no_grad_trunc_normal_")
    def _(old: Function, *args: Any, **kwargs: Any) -> Any:
        # It draws again while any value is out of range, which decides nothing but the values.
        with _reading_zeros():
            return old(*args, **kwargs)

    @wrap(torch.Tensor, "__float__")
    def _(old: Function, tensor: torch.Tensor) -> Any:
        if lacks(tensor) and missing.is_formatting():
            tensor.item()
            return math.nan
        return old(tensor)

    @wrap(torch.Tensor, "tolist")
    def _(old: Function, tensor: torch.Tensor) -> Any:
        def nested(shape: tuple[int, ...]) -> Any:
            return [nested(shape[1:]) for _ in range(shape[0])] if shape else missing.number(*kind)

        if not _is_plain_and_lacks(tensor):
            return old(tensor)
        first = _number_in(tensor)
        kind = isinstance(first, float), first.origin
        return nested(tuple(tensor.shape))

    @wrap(torch.Tensor, "numpy")
    def _(old: Function, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if not _is_plain_and_lacks(tensor):
            return old(tensor, *args, **kwargs)
        return contents.stop("an array of missing contents") if tensor.dim() else _number_in(tensor)

    @wrap(torch.Tensor, "__dlpack__")
    def _(old: Function, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        return (
            contents.stop("an array of missing contents") if lacks(tensor) else old(tensor, *args, **kwargs)
        )

    @wrap(torch.Tensor, "__repr__")
    def _(old: Function, tensor: torch.Tensor, **kwargs: Any) -> Any:
        if not _is_plain_and_lacks(tensor):
            return old(tensor, **kwargs)
        return f"tensor(<missing>, size={tuple(tensor.shape)}, dtype={tensor.dtype})"

    @wrap(torch.Tensor, "_reduce_ex_internal")
    def _(old: Function, tensor: torch.Tensor, protocol: int) -> Any:
        return _reduced(tensor) if _is_plain_and_lacks(tensor) else old(tensor, protocol)

    @wrap(json.JSONEncoder, "default")
    def _(old: Function, encoder: object, value: object) -> Any:
        return math.nan if isinstance(value, MissingNumber) else old(encoder, value)

    # For a DataLoader's workers.
    share: Function = torch.multiprocessing.reductions.reduce_tensor
    ForkingPickler.register(torch.Tensor, lambda it: _reduced(it) if lacks(it) else share(it))
    torch.serialization.add_safe_globals([restored, missing.number])
    numbers.Real.register(MissingNumber)
    _watch_math()
    after_import("numpy", _watch_numpy)
    after_import("torch.utils.tensorboard.writer", _watch_tensorboard)
