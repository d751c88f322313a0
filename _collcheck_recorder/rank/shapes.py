"""Runs an operator without its arithmetic, if it has missing contents or large results.

PyTorch's kernel for meta tensors says what the results look like. Those are slow, so answers are kept.
"""

import functools
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_map_only

from . import contents
from .memory import tensors_in
from .patch import Function, unobserved
from .schemas import Kind, kind_of

_META = torch.device("meta")
_COPIES = {"copy_", "_to_copy"}
# These do not read what they write.
_OVERWRITING = {
    "copy_",
    "fill_",
    "zero_",
    "normal_",
    "uniform_",
    "random_",
    "_foreach_zero_",
    "_foreach_copy_",
}
# The sizes of their results follow from a float.
_SIZED_BY_FLOATS = ("arange", "range", "upsample", "_upsample")
_MOST_KEPT_ANSWERS = 4096


class _Shape(NamedTuple):
    dtype: torch.dtype
    size: tuple[int, ...]
    stride: tuple[int, ...]


class _New(NamedTuple):
    """A result with memory of its own."""

    shape: _Shape
    size_bytes: int


class _Given(NamedTuple):
    """A result that is one of the targets."""

    position: int


class _Answer(NamedTuple):
    # The results, with one of the two classes above for each tensor.
    results: Any
    new: list[_New]
    # Of the targets afterwards, since an `out` is resized.
    sizes: list[tuple[int, ...]]
    is_view: bool = False


def sparing(run: Function, func: Any, kind: Kind, is_on_gpu: bool) -> Function:
    """`run`, which does the work of `func`. Whether contents are missing is known only when it is called."""
    if not contents.is_on:
        return run
    has_missing_number = contents.call.has_missing_number
    if has_missing_number and kind.name.startswith(_SIZED_BY_FLOATS):
        contents.stop("a tensor whose size depends on missing contents")

    def spared(*args: Any, **kwargs: Any) -> Any:
        if kind.name == "lift_fresh":
            if has_missing_number:
                contents.drop(args[0])
            return run(*args, **kwargs)
        return _Operator(func, kind, is_on_gpu, args, kwargs).call(run, has_missing_number)

    return spared


class _Operator:
    def __init__(self, func: Any, kind: Kind, is_on_gpu: bool, args: Any, kwargs: dict[str, Any]) -> None:
        self._func, self._kind, self._args, self._kwargs = func, kind, args, kwargs
        self._targets, self._sources = kind.targets_and_sources(args, kwargs)
        self._is_in_place = kind.name.endswith("_")
        self._overwrites = kind.name in _OVERWRITING or func._schema.arguments[-1].is_out
        # The host's integers are the script's data, also when they are copied to a GPU. Bytes are pickles.
        self._keeps_integers = not is_on_gpu or kind.name in _COPIES or "empty" in kind.name

    def call(self, run: Function, has_missing_number: bool) -> Any:
        kind, targets = self._kind, self._targets
        reads = [] if kind.is_shape_only else self._sources if self._overwrites else self._sources + targets
        lacks = has_missing_number or any(it.numel() and contents.is_missing(it) for it in reads)
        if lacks and kind.name == "_local_scalar_dense" and contents.call.may_read:
            contents.call.has_read = True
            return 0
        if lacks and self._is_decided_by_contents():
            contents.stop(self._describe_use())
        if self._is_in_place and kind.returns_aliases in ((), (True,)):
            results = _Given(0) if kind.returns_aliases else None
            answer: _Answer | None = _Answer(results, [], [tuple(it.shape) for it in targets])
        else:
            args = _without_masks(*self._args) if kind.name == "index" else self._args
            answer = _answer(self._func, _frozen(args), _frozen(tuple(self._kwargs.items())))
        if answer is None and lacks:
            return self._run_on_zeros(run)
        if answer is None or answer.is_view or not (lacks or self._is_large(answer)):
            result = run(*self._args, **self._kwargs)
            for target in targets if self._overwrites else ():
                contents.note_overwritten(target)
            return result
        return self._skip(answer)

    def _is_decided_by_contents(self) -> bool:
        if self._kind.name == "index":
            masks = [it for it in tensors_in(self._args[1]) if it.dtype in (torch.bool, torch.uint8)]
            return any(map(contents.is_missing, masks))
        if self._kind.name == "masked_select":
            return contents.is_missing(self._args[1])
        return self._kind.informs_host and self._kwargs.get("output_size") is None

    def _describe_use(self) -> str:
        if torch.Tag.dynamic_output_shape in self._func.tags:
            return f"`{self._kind.name}` of missing contents, on which the size of its result depends"
        return "a branch or a size that depends on missing contents"

    def _is_large(self, answer: _Answer) -> bool:
        written = [(new.shape.dtype, new.size_bytes) for new in answer.new]
        for target, size in zip(self._targets, answer.sizes, strict=True):
            if contents.is_missing(target) or not contents.is_numpys(target):
                written.append((target.dtype, torch.Size(size).numel() * target.element_size()))
        return any(
            size_bytes > contents.MOST_FLOAT_BYTES
            if dtype.is_floating_point or dtype.is_complex
            else size_bytes > contents.MOST_OTHER_BYTES and not (self._keeps_integers or dtype == torch.uint8)
            for dtype, size_bytes in written
        )

    def _skip(self, answer: _Answer) -> Any:
        kind, targets = self._kind, self._targets
        for target, size in zip(targets, answer.sizes, strict=True):
            if target.shape != size:
                target.resize_(size)
        # A scaler of gradients finds no infinity.
        is_scaler = kind.name == "_amp_foreach_non_finite_check_and_unscale_"
        statistics = dict(zip(kind.arguments, self._args, strict=False))
        changed = targets[:-1] if is_scaler else targets
        if statistics.get("training"):
            changed = changed + list(tensors_in([statistics.get(f"running_{it}") for it in ("mean", "var")]))
        for target in changed:
            contents.drop(target)
        result = self._make(answer.results)
        if kind.is_random:
            # Ranks that draw different amounts must not stay in step.
            count = sum(it.numel() for it in tensors_in(result))
            torch.rand(count % 1009 + 1, generator=self._kwargs.get("generator"))
        return result

    def _make(self, result: Any) -> Any:
        if type(result) is _New:
            dtype, size, stride = result.shape
            return torch.empty(0, dtype=dtype).set_(contents.new_storage(result.size_bytes), 0, size, stride)
        if type(result) is _Given:
            return self._targets[result.position]
        return type(result)(map(self._make, result)) if type(result) in (list, tuple) else result

    def _run_on_zeros(self, func: Function) -> Any:
        """For an operator that has no meta kernel, or is about to refuse its arguments."""
        missing = [it for it in self._sources + self._targets if contents.is_missing(it)]
        for tensor in missing:
            if tensor.nbytes <= contents.MOST_OTHER_BYTES and 0 not in tensor.stride():
                tensor.zero_()
        result = func(*self._args, **self._kwargs)
        for tensor in [*tensors_in(result), *self._targets]:
            contents.drop(tensor)
        return result


def _without_masks(tensor: torch.Tensor, indices: list[Any]) -> tuple[torch.Tensor, list[Any]]:
    """The arguments of `index`, with each mask as the positions that it selects."""
    positions: list[Any] = []
    for index in indices:
        is_mask = index is not None and index.dtype in (torch.bool, torch.uint8)
        positions += index.nonzero().unbind(1) if is_mask else [index]
    return tensor, positions


def _frozen(value: Any) -> Any:
    """Something to look an answer up by, from which `_on_meta` makes arguments."""
    if isinstance(value, torch.Tensor):
        is_plain = value.layout == torch.strided and not (value.is_nested or value.is_quantized)
        return _Shape(value.dtype, tuple(value.shape), value.stride()) if is_plain else (None, None)
    if type(value) in (list, tuple):
        return type(value), tuple(map(_frozen, value))
    # 1, 1.0 and True are equal, but give different dtypes.
    return type(value), None if isinstance(value, torch._C.Generator) else value


def _on_meta(frozen: Any) -> Any:
    if type(frozen) is _Shape:
        return torch.empty_strided(frozen.size, frozen.stride, dtype=frozen.dtype, device=_META)
    kind, value = frozen
    if kind is None:
        raise NotImplementedError("a sparse, nested or quantized tensor")
    return kind(map(_on_meta, value)) if kind in (list, tuple) else value


@functools.lru_cache(_MOST_KEPT_ANSWERS)
def _answer(func: Any, frozen_args: Any, frozen_kwargs: Any) -> _Answer | None:
    try:
        return _ask(func, kind_of(func), frozen_args, frozen_kwargs)
    except Exception:
        return None


def _ask(func: Any, kind: Kind, frozen_args: Any, frozen_kwargs: Any) -> _Answer:
    with unobserved():
        args, kwargs = _on_meta(frozen_args), dict(_on_meta(frozen_kwargs))
        if "device" in kind.arguments[len(args) :]:
            kwargs["device"] = _META
        targets, sources = kind.targets_and_sources(args, kwargs)
        results = func(*args, **kwargs)
        given = {tensor.untyped_storage()._cdata for tensor in sources}
        is_view = any(tensor.untyped_storage()._cdata in given for tensor in tensors_in(results))
        new: list[_New] = []

        def describe(tensor: torch.Tensor) -> _New | _Given:
            for position, target in enumerate(targets):
                if tensor is target:
                    return _Given(position)
            new.append(_New(_frozen(tensor), tensor.untyped_storage().nbytes()))
            return new[-1]

        results = tree_map_only(torch.Tensor, describe, results)
        return _Answer(results, new, [tuple(it.shape) for it in targets], is_view and not targets)
