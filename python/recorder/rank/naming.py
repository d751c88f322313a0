"""What the program calls an allocation: a parameter, its gradient, or a variable of the running functions."""

import contextlib
import inspect
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FrameType, ModuleType
from typing import Any, NamedTuple

import torch

from ..events import place
from . import model, site
from .allocator import Block
from .patch import native

# Of a list or a dict, and of the libraries' frames.
_MOST_ITEMS, _MOST_FRAMES = 64, 8
# With these, a function may hold on to the dict of its variables.
_INTROSPECTION = frozenset(("locals", "vars", "exec", "eval"))


class _Name(NamedTuple):
    # Whether the tensor is all of the allocation, and not one view among others.
    is_whole: bool
    # Whether the name was given there, and is not what a function calls its argument.
    is_own: bool
    is_users: bool
    text: str
    dtype: torch.dtype


def of_block(block: Block, storage_of: Callable[[torch.Tensor], Any]) -> tuple[str, torch.dtype]:
    best: _Name | None = None
    # The script's objects can be anything, and it must not fail for want of a name.
    with native.DisableTorchFunction(), contextlib.suppress(Exception):
        for name in _names(lambda tensor: _storage_in(block, tensor, storage_of)):
            if best is None or name[:3] > best[:3]:
                best = name
            if name.is_whole and name.is_own:
                break
        if best:
            return best.text, best.dtype
        if (leaf := model.accumulated()) is not None and (parameter := model.parameter_name(leaf)):
            return f"<buffer for {parameter}.grad>", leaf.dtype
    writes = [min(each.values()) for (_, is_write), each in block.earlier.items() if is_write]
    where = f"from {place(min(writes)[1])}" if writes else f"at {place(site.here())}"
    return f"<tensor {where}>", torch.uint8


def _storage_in(block: Block, tensor: torch.Tensor, storage_of: Callable[[torch.Tensor], Any]) -> Any:
    # A subclass may be half built.
    with contextlib.suppress(Exception):
        if not tensor.is_sparse and getattr(storage := storage_of(tensor), "_collcheck", None) is block:
            return storage
    return None


def _names(storage_in_block: Callable[[torch.Tensor], Any]) -> Iterator[_Name]:
    """From the innermost frame outwards."""
    for path, tensor, is_own, is_users in _tensors():
        candidates = [("", tensor)]
        if is_parameter := issubclass(type(tensor), torch.nn.Parameter) or "_is_param" in vars(tensor):
            held = {"grad": tensor.grad if tensor.is_leaf else None, **vars(tensor)}
            candidates += [(f".{name}", each) for name, each in held.items() if _is_tensor(each)]
        for suffix, each in candidates:
            if (storage := storage_in_block(each)) is not None:
                is_whole = each.numel() * each.element_size() >= storage.nbytes()
                known = _parameter_name(tensor) if is_parameter else None
                text = (known or path) + suffix
                if known and not is_whole:
                    text = f"<storage of {text}>"
                yield _Name(is_whole, is_own or bool(known), is_users, text, each.dtype)


def _parameter_name(tensor: torch.Tensor) -> str | None:
    """Before the first pass, the model is known only from the script's variables."""
    frame: FrameType | None = sys._getframe(1)
    name = model.parameter_name(tensor)
    while frame is not None and name is None:
        if site.is_users(frame.f_code.co_filename):
            for _, value in _variables(frame):
                # One that is being built has no `_modules` yet.
                if issubclass(type(value), torch.nn.Module) and "_modules" in vars(value):
                    model.meet(value)
            name = model.parameter_name(tensor)
        frame = frame.f_back
    return name


def _tensors() -> Iterator[tuple[str, torch.Tensor, bool, bool]]:
    """Each with its name, and whether that is its own and the user's."""
    if (leaf := model.accumulated()) is not None and (name := model.parameter_name(leaf)):
        yield name, leaf, True, False
    frame: FrameType | None = sys._getframe(1)
    libraries, is_in_module = 0, False
    while frame is not None:
        code = frame.f_code
        if code is site.MODULE_CALL and not is_in_module:
            is_in_module = True
            yield from ((name, tensor, True, False) for name, tensor in model.own_tensors(frame))
        elif not site.only_passes_on(code.co_filename):
            is_users = site.is_users(code.co_filename)
            libraries += not is_users
            if is_users or libraries <= _MOST_FRAMES:
                arguments, attributes = _arguments(code), frozenset(code.co_names)
                for variable, value in _variables(frame):
                    for path, tensor in _within(variable, value, attributes, depth=3):
                        yield path, tensor, variable not in arguments or "." in path, is_users
        frame = frame.f_back


def _arguments(code: CodeType) -> tuple[str, ...]:
    starred = (code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)).bit_count()
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + starred]


def _variables(frame: FrameType) -> list[tuple[str, Any]]:
    code = frame.f_code
    # Before Python 3.13 they are a copy, which would keep the script's tensors alive.
    is_copy = sys.version_info < (3, 13) and code.co_flags & inspect.CO_OPTIMIZED
    if is_copy and not _INTROSPECTION.isdisjoint(code.co_names):
        return []
    variables = frame.f_locals
    names = (*code.co_varnames, *code.co_cellvars, *code.co_freevars, *code.co_names)
    found = [(name, variables.get(name, frame.f_globals.get(name))) for name in dict.fromkeys(names)]
    if is_copy:
        variables.clear()
    # A tensor's own variable comes before a list that has it.
    return sorted((each for each in found if each[1] is not None), key=lambda each: not _is_tensor(each[1]))


def _is_tensor(value: object) -> bool:
    # `isinstance` would wake a lazy proxy.
    return issubclass(type(value), torch.Tensor)


def _within(path: str, value: Any, attributes: frozenset[str], depth: int) -> Iterator[tuple[str, Any]]:
    """The tensors in a variable. Of an object, it looks only at the attributes that the function names."""
    kind = type(value)
    if issubclass(kind, torch.Tensor):
        yield path, value
    elif not depth or issubclass(kind, (ModuleType, type)):
        return
    elif kind in (list, tuple, dict):
        items = list(value.items())[:_MOST_ITEMS] if kind is dict else enumerate(value[:_MOST_ITEMS])
        for key, each in items:
            if type(key) in (int, str) and type(each) not in (int, str, float):
                yield from _within(f"{path}[{key!r}]", each, attributes, depth - 1)
    elif kind.__dictoffset__:
        with contextlib.suppress(AttributeError):
            fields = object.__getattribute__(value, "__dict__")
            for held in (fields, *(fields.get(name) for name in ("_parameters", "_buffers", "_modules"))):
                for name in sorted(attributes.intersection(held)) if issubclass(type(held), dict) else ():
                    yield from _within(f"{path}.{name}", dict.get(held, name), attributes, depth - 1)
