"""The stand-ins that are known, by name: `space::operator`, or a dotted name of Python's."""

import contextlib
import functools
import os
import re
import runpy
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, NoReturn, TypeVar

from torch._ops import OpOverload, OpOverloadPacket

from .. import captures, link, memory
from ..patch import Function, after_import, native

_NAME = re.compile(r"\w+::\w+(\.\w+)?|\w+(\.\w+)+")
_IN_PYTHON = re.compile(r"\.py:\d+|/dev/null")
_WANTS_A_GPU = re.compile(r"\b(CUDA|GPU)|is_cuda|\bcuda\b")
_PYTORCHS = ("aten::", "prims::", "c10d", "_c10d", "profiler::")

known: dict[str, Function] = {}
# The top-level packages that the user's stand-ins are in.
packages: set[str] = set()

_Given = TypeVar("_Given", bound=Function)


def stand_in(name: str) -> Callable[[_Given], _Given]:
    """The decorator that users import from `collcheck_stand_ins`."""
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise ValueError(f'`stand_in` takes a name like "space::operator" or "module.function", not {name!r}')

    def add(function: _Given) -> _Given:
        provide(name, function)
        if "::" not in name:
            parts = name.split(".")
            packages.add(parts[0])
            for k in range(1, len(parts)):
                after_import(".".join(parts[:k]), functools.partial(_put, name, parts[k:]))
        return function

    return add


def provide(name: str, function: Function) -> None:
    known[name] = function if isinstance(function, type) else _as_one_kernel(function)
    for_operator.cache_clear()


def _as_one_kernel(function: Function) -> Function:
    @functools.wraps(function)
    def kernel(*args: Any, **kwargs: Any) -> Any:
        with one_kernel():
            return function(*args, **kwargs)

    return kernel


@contextlib.contextmanager
def one_kernel() -> Iterator[None]:
    """The operators in here are one kernel on a GPU, so the host waits for none of them."""
    before, captures.inside.kernel = captures.inside.kernel, True
    try:
        yield
    finally:
        captures.inside.kernel = before


class _Launchable:
    """Takes the place of a Triton kernel, which is called as `kernel[grid](...)`."""

    def __init__(self, function: Function) -> None:
        self._function = function

    def __getitem__(self, grid: object) -> Function:
        return self._function


def _put(name: str, path: list[str], module: ModuleType) -> None:
    owner: object = module
    for part in path[:-1]:
        # It may be a module that is yet to be imported.
        if (owner := vars(owner).get(part)) is None:
            return
    if not hasattr(owner, path[-1]):
        raise ValueError(
            f"there is a stand-in for `{name}`, but `{name.rpartition('.')[0]}` has no such member"
        )
    old = getattr(owner, path[-1])
    is_triton = isinstance(old, _Launchable) or type(old).__module__.startswith("triton.")
    setattr(owner, path[-1], _Launchable(known[name]) if is_triton else known[name])


def missing(name: str, why: str = "which exists only for GPUs") -> NoReturn:
    link.unsupported(
        f"the kernel `{name}`, {why}; write it with PyTorch's operators under "
        f'`@stand_in("{name}")` in a file, and name that with `--stand-ins`'
    )


def is_native(operator: str, key: str) -> bool:
    """Whether its kernel for that dispatch key is compiled code, which uses memory out of our sight."""
    lines = native._dispatch_dump(operator).splitlines()
    return any(
        line.startswith((f"{key}:", f"{key}[alias]:")) and not _IN_PYTHON.search(line) for line in lines
    )


@functools.cache
def for_operator(func: Any) -> Function | None:
    """What runs in its place on a GPU's tensors. None if its own kernel will do."""
    name = func.name()
    if found := known.get(name):
        return found
    if not native._dispatch_has_kernel(name):
        return None
    has = functools.partial(native._dispatch_has_kernel_for_dispatch_key, name)
    keys = "CPU CompositeImplicitAutograd CompositeExplicitAutograd CompositeExplicitAutogradNonFunctional"
    if any(map(has, keys.split())) or (has("CUDA") and not is_native(name, "CUDA")):
        return None
    # One for sparse, nested or quantized tensors has a kernel under their key.
    if not has("CUDA") and "CPU" in native._dispatch_dump(name).replace("AutogradCPU", ""):
        return None
    return lambda *_, **__: missing(name)


def call_operator(mode: Any, func: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A library's operator, as `mode` sees its call. Compiled code may run before `for_operator` is asked."""
    name = func._qualified_op_name if isinstance(func, OpOverloadPacket) else func.name()
    if name in known and _runs_above_modes(name) and has_a_gpus_tensor(args, kwargs):
        with mode:
            return known[name](*args, **kwargs)
    try:
        return func(*args, **kwargs)
    except RuntimeError as error:
        text = str(error).partition("\n")[0]
        if _WANTS_A_GPU.search(text) and has_a_gpus_tensor(args, kwargs) and _is_compiled(name):
            missing(name, f"which fails on CPUs with: {text[:200]}")
        raise


def has_a_gpus_tensor(args: Any, kwargs: dict[str, Any]) -> bool:
    return any(memory.device_of(it) is not None for it in memory.tensors_in((args, [*kwargs.values()])))


@functools.cache
def _runs_above_modes(name: str) -> bool:
    return any(is_native(name, key) for key in ("Autograd", "AutogradCPU", "CompositeImplicitAutograd"))


def _is_compiled(name: str) -> bool:
    return _runs_above_modes(name) or is_native(name, "CPU") or is_native(name, "CompositeExplicitAutograd")


def is_a_librarys(func: object) -> bool:
    if isinstance(func, OpOverloadPacket):
        return not func._qualified_op_name.startswith(_PYTORCHS)
    return isinstance(func, OpOverload) and not func.name().startswith(_PYTORCHS)


def load(files: list[str]) -> None:
    for file in files:
        runpy.run_path(os.path.abspath(file), run_name="__stand_ins__")


def install() -> None:
    module = sys.modules["collcheck_stand_ins"] = ModuleType("collcheck_stand_ins")
    vars(module)["stand_in"] = stand_in
