"""The Python numbers that a script reads from missing contents.

One can be printed, added up, stored, sent and put back into a tensor. Whatever needs its value stops the
rank: a branch, an index, a size, or code in C.
"""

import dis
import math
import operator
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import torch

from ..events import place
from . import contents, link, site
from .patch import Function

_ARITHMETIC = "add sub mul truediv floordiv mod pow and or xor lshift rshift"
_COMPARISONS = "eq ne lt le gt ge"


class MissingNumber:
    """An integer or a truth value. It is no `int`, since C would read that without asking."""

    # The line that read it from a tensor.
    origin: str

    def stop(self, use: str) -> NoReturn:
        source = f" (read at {place(self.origin)})" if self.origin != site.here() else ""
        contents.stop(f"{use} that depends on missing contents{source}")

    def __bool__(self) -> bool:
        self.stop("a branch")

    def __index__(self) -> int:
        self.stop("a size or an index")

    __int__ = __index__

    def __hash__(self) -> int:
        self.stop("a key")

    def __float__(self) -> float:
        if is_formatting():
            return math.nan
        self.stop("a number for native code")

    def __round__(self, digits: int | None = None) -> "MissingNumber":
        return self if digits is not None else number(False, self.origin)

    __floor__ = __ceil__ = __trunc__ = __round__

    def __neg__(self) -> "MissingNumber":
        return number(isinstance(self, float), self.origin)

    __pos__ = __abs__ = __invert__ = item = __neg__

    def __repr__(self) -> str:
        return "<missing>"

    __str__ = __repr__

    def __format__(self, specification: str) -> str:
        return repr(self)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return number, (isinstance(self, float), self.origin)

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        if method != "__call__" or kwargs or any(getattr(each, "ndim", 0) for each in args):
            self.stop("an array of NumPy's")
        if ufunc.__name__ in IF_FINITE:
            return assume_finite(ufunc.__name__)
        return number(True, self.origin)


class MissingFloat(MissingNumber, float):  # type: ignore[misc]
    """Loggers ask for a `float`. Those that reach past its methods write NaN."""

    def is_integer(self) -> Any:
        return number(False, self.origin)

    def as_integer_ratio(self) -> NoReturn:
        self.stop("a fraction")


def number(is_float: bool, origin: str) -> MissingNumber:
    global has_any
    made = MissingFloat("nan") if is_float else MissingNumber()
    made.origin, has_any = origin, True
    return made


# Until a first one is made, no arguments need be searched for them.
has_any = False
IF_FINITE = {"isnan": False, "isinf": False, "isfinite": True}


def assume_finite(test: str) -> bool:
    link.note("this asks whether missing contents are finite, and was told that they are")
    return IF_FINITE[test]


def is_formatting() -> bool:
    """Whether the caller is at a `%`, as in `"%.2f" % loss`."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(site.OURS):
        frame = frame.f_back
    running = [it for it in dis.get_instructions(frame.f_code) if it.offset <= frame.f_lasti][-1]
    return running.opname == "BINARY_MODULO" or (running.opname, running.argrepr) == ("BINARY_OP", "%")


@contextmanager
def given_to_tensors() -> Iterator[None]:
    before, contents.call.has_missing_number = contents.call.has_missing_number, True
    try:
        yield
    finally:
        contents.call.has_missing_number = before


def stand_in(value: MissingNumber) -> float:
    """Something of its type, for an operator that will not be computed."""
    return 1.0 if isinstance(value, float) else 1


def _binary(name: str, is_reflected: bool) -> Callable[[MissingNumber, Any], Any]:
    function: Function = getattr(operator, f"__{name}__")

    def apply(left: Any, right: Any) -> Any:
        return function(right, left) if is_reflected else function(left, right)

    def method(self: MissingNumber, other: Any) -> Any:
        if isinstance(other, torch.Tensor):
            with given_to_tensors():
                return apply(stand_in(self), other)
        if isinstance(other, MissingNumber):
            if other is self and name in ("eq", "ne"):
                return assume_finite("isfinite" if name == "eq" else "isnan")
            return number(isinstance(apply(stand_in(self), stand_in(other)), float), self.origin)
        if not isinstance(other, int | float):
            # A list that is repeated, or an array, goes on to ask for the value.
            return NotImplemented
        if name in _COMPARISONS.split() and not math.isfinite(other):
            assume_finite("isfinite")
            return apply(0.0, other)
        return number(
            isinstance(apply(stand_in(self), 1.0 if isinstance(other, float) else 1), float), self.origin
        )

    return method


for _name in _ARITHMETIC.split() + _COMPARISONS.split():
    setattr(MissingNumber, f"__{_name}__", _binary(_name, is_reflected=False))
for _name in _ARITHMETIC.split():
    setattr(MissingNumber, f"__r{_name}__", _binary(_name, is_reflected=True))
