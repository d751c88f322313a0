"""Python modules with CUDA code: those that are installed, built on first use, or absent."""

import functools
import importlib.abc
import os
import struct
import sys
from collections.abc import Sequence
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from types import BuiltinFunctionType, ModuleType
from typing import Any

from .. import link, site
from ..patch import Function, after_import, wrap
from . import stand_ins


class Absent(ModuleType):
    """Takes the place of a module that cannot be had. Whatever is asked of it is a kernel."""

    def __getattr__(self, member: str) -> Any:
        if member.startswith("__"):
            raise AttributeError(member)
        name = f"{self.__name__}.{member}"
        if _has_stand_ins(name):
            return Absent(name)
        return stand_ins.known.get(name) or (lambda *_, **__: stand_ins.missing(name))


def _has_stand_ins(module: str) -> bool:
    return any(name.startswith(f"{module}.") for name in stand_ins.known)


class _LastResort(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """A package that has stand-ins need not be installed."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        parent = sys.modules.get(name.rpartition(".")[0])
        is_wanted = name in stand_ins.packages or isinstance(parent, Absent)
        return ModuleSpec(name, _LastResort(), is_package=True) if is_wanted else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return Absent(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


def _has_kernels(path: str) -> bool:
    """Whether it is a 64-bit ELF file with the section in which nvcc puts them."""
    try:
        with open(path, "rb") as file:
            magic, table, size, names = struct.unpack("<5s35xQ10xH2xH", file.read(64))
            if magic != b"\x7fELF\x02":
                return False
            file.seek(table + names * size)
            start, length = struct.unpack("<24xQQ", file.read(40))
            file.seek(start)
            return b".nv_fatbin\0" in file.read(min(length, 1 << 20))
    except (OSError, struct.error):
        return False


def _guarded(name: str, function: Function) -> Function:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if stand_ins.has_a_gpus_tensor(args, kwargs):
            stand_ins.missing(name)
        return function(*args, **kwargs)

    return call


def _watch_installed() -> None:
    @wrap(ExtensionFileLoader, "create_module")
    def _(old: Function, loader: Any, spec: ModuleSpec) -> Any:
        try:
            return old(loader, spec)
        except ImportError as error:
            # It would load wherever there is a GPU, so the script must not take the path for its absence.
            if "libcuda.so" in str(error) and _has_kernels(loader.path):
                return Absent(spec.name)
            raise

    @wrap(ExtensionFileLoader, "exec_module")
    def _(old: Function, loader: Any, module: ModuleType) -> None:
        if isinstance(module, Absent):
            return
        old(loader, module)
        if not site.is_pytorch(loader.path) and _has_kernels(loader.path):
            for name, member in list(vars(module).items()):
                if isinstance(member, BuiltinFunctionType):
                    setattr(module, name, _guarded(f"{loader.name}.{name}", member))


def _watch_builds(module: Any) -> None:
    def built(name: str, options: dict[str, Any]) -> Absent:
        if not options.get("is_python_module", True):
            link.unsupported(
                f"building the CUDA library `{name}`; give the function that loads it a stand-in, "
                "which defines its operators with `torch.library`"
            )
        return Absent(name)

    @wrap(module, "load")
    def _(old: Function, name: str, sources: Any, *args: Any, **kwargs: Any) -> Any:
        files = [sources] if isinstance(sources, str | os.PathLike) else sources
        has_cuda = kwargs.get("with_cuda") or any(str(it).endswith((".cu", ".cuh")) for it in files)
        return built(name, kwargs) if has_cuda else old(name, sources, *args, **kwargs)

    @wrap(module, "load_inline")
    def _(
        old: Function, name: str, cpp_sources: Any, cuda_sources: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        has_cuda = kwargs.get("with_cuda") or cuda_sources
        return built(name, kwargs) if has_cuda else old(name, cpp_sources, cuda_sources, *args, **kwargs)


def _watch_deepspeed(module: Any) -> None:
    """Its builders insist on CUDA's compiler before they get to PyTorch's, so no general rule sees them."""

    @wrap(module.OpBuilder, "load")
    def _(old: Function, builder: Any, *args: Any, **kwargs: Any) -> Any:
        is_absent = isinstance(builder, module.CUDAOpBuilder) or _has_stand_ins(builder.name)
        return Absent(builder.name) if is_absent else old(builder, *args, **kwargs)


def install() -> None:
    sys.meta_path.append(_LastResort())
    _watch_installed()
    after_import("torch.utils.cpp_extension", _watch_builds)
    after_import("deepspeed.ops.op_builder.builder", _watch_deepspeed)
