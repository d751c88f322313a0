"""Makes Triton's interpreter compute with `bfloat16` and 8-bit floats as a GPU does.

NumPy lacks these types, so the interpreter holds their bits as unsigned integers, and then adds and compares
those integers. Here each operation gets `float32` values, and its result is rounded to the narrow type.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
import triton.language as tl  # type: ignore[import-not-found]

from ..patch import Function, wrap

# These methods of the interpreter's builder only move bits. All others are taken to compute.
_MOVES = """load masked_load store masked_store bitcast splat unsplat broadcast expand_dims reshape trans
    cat join split gather select atomic_cas descriptor_store descriptor_scatter"""
_CASTS = "si_to_fp ui_to_fp fp_to_si fp_to_ui fp_ext fp_trunc fp_to_fp"


class _Format(NamedTuple):
    bits: int
    mantissa_bits: int
    bias: int
    # The bits of the largest finite value.
    largest: int
    has_infinity: bool


# Those that NVIDIA's GPUs have. Triton converts to the 8-bit ones with `cvt.satfinite`.
_FORMATS = {
    "bf16": _Format(16, 7, 127, 0x7F7F, has_infinity=True),
    "fp8e5": _Format(8, 2, 15, 0x7B, has_infinity=True),
    "fp8e4nv": _Format(8, 3, 7, 0x7E, has_infinity=False),
}

_interpreter: Any = None


def _format_of(dtype: Any) -> _Format | None:
    name = dtype.scalar.name
    if name.startswith("fp8") and name not in _FORMATS:
        raise NotImplementedError(f"arithmetic in {name}")
    return _FORMATS.get(name)


@functools.cache
def _magnitudes(form: _Format) -> Any:
    """The value of each pattern of bits, from zero to one past the largest."""
    exponent, mantissa = np.divmod(np.arange(form.largest + 2), 1 << form.mantissa_bits)
    mantissa += (exponent > 0) << form.mantissa_bits
    return np.ldexp(mantissa.astype(np.float64), np.maximum(exponent, 1) - form.bias - form.mantissa_bits)


def _decode(bits: Any, form: _Format) -> Any:
    sign, code = np.divmod(bits.astype(np.int64), 1 << form.bits - 1)
    special = np.where((code == form.largest + 1) & form.has_infinity, np.inf, np.nan)
    values = np.where(code > form.largest, special, _magnitudes(form)[np.minimum(code, form.largest)])
    return np.where(sign, -values, values).astype(np.float32)


def _encode(values: Any, form: _Format, toward_zero: bool) -> Any:
    """Rounds to the nearest value, and a tie to the even one."""
    table, size = _magnitudes(form), np.abs(values.astype(np.float64))
    code = np.minimum(np.searchsorted(table, size, side="right") - 1, form.largest)
    if not toward_zero:
        middle = (table[code] + table[code + 1]) / 2
        code = code + ((size > middle) | ((size == middle) & (code % 2 == 1)))
    code = (
        np.minimum(code, form.largest) if form.bits == 8 else np.where(np.isinf(size), form.largest + 1, code)
    )
    sign_bit = 1 << form.bits - 1
    code = np.where(np.isnan(size), sign_bit - 1, code + sign_bit * np.signbit(values))
    return code.astype(f"uint{form.bits}")


def _is_narrow(value: Any) -> bool:
    """The result of a comparison holds truth values, but keeps the type of its operands."""
    return (
        isinstance(value, _interpreter.TensorHandle)
        and value.data.dtype.kind == "u"
        and _format_of(value.dtype) is not None
    )


def _widened(value: Any) -> Any:
    if not _is_narrow(value):
        return value
    return _interpreter.TensorHandle(_decode(value.data, _FORMATS[value.dtype.scalar.name]), tl.float32)


def _converted(value: Any, dtype: Any, toward_zero: bool = False) -> Any:
    values = _widened(value).data
    if form := _format_of(dtype):
        return _interpreter.TensorHandle(_encode(values, form, toward_zero), dtype.scalar)
    result = values.astype(_interpreter._get_np_dtype(dtype))
    if toward_zero:
        result = np.where(
            np.abs(result) > np.abs(values), np.nextafter(result, np.zeros_like(result)), result
        )
    return _interpreter.TensorHandle(result, dtype.scalar)


def _cast(old: Function, builder: Any, value: Any, dtype: Any, rounding: Any = None) -> Any:
    return _converted(value, dtype, rounding == _interpreter._ir.ROUNDING_MODE.RTZ)


def _compute(old: Function, *args: Any, **kwargs: Any) -> Any:
    narrow = next(filter(_is_narrow, args), None)
    if narrow is None:
        return old(*args, **kwargs)
    result = old(*map(_widened, args), **kwargs)
    is_float = result is not None and result.data.dtype.kind == "f"
    return _converted(result, narrow.dtype) if is_float else result


def _dot(old: Function, builder: Any, left: Any, right: Any, total: Any, *settings: Any) -> Any:
    left, right = (_converted(it, total.dtype) if _is_narrow(it) else it for it in (left, right))
    return old(builder, left, right, total, *settings)


def _atomic(
    old: Function, builder: Any, op: Any, pointers: Any, value: Any, mask: Any, *settings: Any
) -> Any:
    if not _is_narrow(value) or op != _interpreter._ir.ATOMIC_OP.FADD:
        return old(builder, op, pointers, value, mask, *settings)
    # One element at a time, since several may go to one address.
    before = np.zeros(pointers.data.size, value.data.dtype)
    columns = [
        (np.broadcast_to(it.data, pointers.data.shape).flatten(), it.dtype) for it in (pointers, value, mask)
    ]
    for k in range(len(before)):
        address, addend, is_on = (_interpreter.TensorHandle(data[k : k + 1], kind) for data, kind in columns)
        found = builder.create_masked_load(address, is_on, None, None, None, False)
        builder.create_masked_store(address, builder.create_fadd(found, addend), is_on, None, None)
        before[k] = found.data[0]
    return _interpreter.TensorHandle(before.reshape(pointers.data.shape), value.dtype.scalar)


def _load_by_descriptor(old: Function, builder: Any, descriptor: Any, *args: Any, **kwargs: Any) -> Any:
    is_nan = getattr(getattr(descriptor, "padding", None), "name", "") == "PAD_NAN"
    if is_nan and _format_of(descriptor.base.get_element_ty()):
        raise NotImplementedError("padding a narrow float with NaN")
    return old(builder, descriptor, *args, **kwargs)


def _dot_scaled(*_: object) -> None:
    # The interpreter takes all scales for powers of two, and all operands to fit into `float16`.
    raise NotImplementedError("dot_scaled")


def _reduce(old: Function, reducer: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
    """The sums, extremes and scans that the interpreter hands to NumPy."""
    if not _is_narrow(tensor.handle):
        return old(reducer, tensor, *args, **kwargs)

    def narrowed(result: Any) -> Any:
        if isinstance(result, tuple | list):
            return type(result)(map(narrowed, result))
        if not result.dtype.is_floating():
            return result
        return reducer.to_tensor(_converted(result.handle, tensor.dtype).data[_all_of(result)], tensor.dtype)

    wide = reducer.to_tensor(_widened(tensor.handle).data, tl.float32)
    return narrowed(old(reducer, wide, *args, **kwargs))


def _all_of(tensor: Any) -> Any:
    """The interpreter holds a scalar as an array of one element."""
    return ... if tensor.type.is_block() else 0


def _argument(old: Function, value: Any) -> Any:
    """A float that a kernel is given is a `float32`, and so widens what it is combined with."""
    if type(value) is float:
        return tl.tensor(_interpreter.TensorHandle(np.array([value], np.float32), tl.float32), tl.float32)
    return old(value)


def install(interpreter: Any) -> None:
    global _interpreter
    _interpreter, builder = interpreter, interpreter.InterpreterBuilder
    rules: dict[str, Function] = {
        **dict.fromkeys(_CASTS.split(), _cast),
        "dot": _dot,
        "dot_scaled": _dot_scaled,
        "atomic_rmw": _atomic,
        "descriptor_load": _load_by_descriptor,
    }
    for name in list(vars(builder)):
        operation = name.removeprefix("create_")
        if operation != name and operation not in _MOVES.split():
            wrap(builder, name)(rules.get(operation, _compute))
    builder.get_bf16 = lambda self, value: _converted(self.get_fp32(value), tl.bfloat16)
    for owner, names in ((interpreter.ReduceOps, "sum min_max"), (interpreter.ScanOps, "cumsum cumprod")):
        for name in names.split():
            wrap(owner, name)(_reduce)
    wrap(interpreter, "_implicit_cvt")(_argument)
