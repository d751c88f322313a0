"""Tools for changing PyTorch from outside."""

import contextlib
import functools
import importlib.abc
import importlib.util
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import torch

from . import link

native: Any = torch._C
Function = Callable[..., Any]


def wrap(owner: object, name: str) -> Callable[[Function], None]:
    """Puts the decorated function in place of `owner.name`, which it gets as its first argument."""

    def install(new: Function) -> None:
        old = _target(owner, name)

        @functools.wraps(old)
        def both(*args: Any, **kwargs: Any) -> Any:
            return new(old, *args, **kwargs)

        replace(owner, name, both)

    return install


def replace(owner: object, name: str, new: object) -> None:
    """Sets `owner.name`. PyTorch's modules that have imported a module's function or class get it too."""
    old = _target(owner, name)
    setattr(owner, name, new)
    if isinstance(owner, ModuleType) and callable(old):
        for module in _torch_modules():
            if module.get(name) is old:
                module[name] = new


def _target(owner: object, name: str) -> Any:
    """Without it calls would go unseen, so the recording ends."""
    if not hasattr(owner, name):
        link.unsupported(f"this PyTorch, which has no `{getattr(owner, '__name__', owner)}.{name}` to watch")
    return getattr(owner, name)


@functools.cache
def _torch_modules() -> list[dict[str, object]]:
    modules = list(sys.modules.items())
    return [vars(module) for name, module in modules if name.partition(".")[0] == "torch" and module]


def rebase(cls: type, base: type) -> type:
    """PyTorch's Python class, on a stand-in for its C++ one. The old class no longer works."""
    members = {name: it for name, it in vars(cls).items() if name not in ("__dict__", "__weakref__")}
    new = type(cls.__name__, (base,), members)
    for member in members.values():
        function = getattr(member, "fget", None) or getattr(member, "__func__", member)
        for cell in getattr(function, "__closure__", None) or ():
            # It is what `super()` starts from.
            if cell.cell_contents is cls:
                cell.cell_contents = new
    return new


def constant(value: object = None) -> Function:
    return lambda *_, **__: value


def after_import(name: str, action: Callable[[Any], None]) -> None:
    class Finder(importlib.abc.MetaPathFinder):
        def find_spec(
            self, wanted: str, path: Sequence[str] | None, target: object = None
        ) -> ModuleSpec | None:
            if wanted != name:
                return None
            sys.meta_path.remove(self)
            spec = importlib.util.find_spec(name)
            # A namespace package has no loader, and nothing to act on.
            if spec is not None and spec.loader is not None:

                @wrap(spec.loader, "exec_module")
                def _(load: Function, module: ModuleType) -> None:
                    load(module)
                    action(module)

            return spec

    if name in sys.modules:
        action(sys.modules[name])
    else:
        sys.meta_path.insert(0, Finder())


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """Operators in here are ours: no mode, autograd, version counter or autocast sees them."""
    with (
        native.DisableTorchFunction(),
        native._DisableTorchDispatch(),
        native._AutoDispatchBelowADInplaceOrView(),
        native._DisableAutocast(),
    ):
        yield
