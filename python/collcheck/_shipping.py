"""Takes a test's function to the ranks, which run the same Python.

`pickle` sends a function by name, which fails for the closures and lambdas that tests are full of. Those
go as their code, and find their globals by importing their module's file.
"""

import contextlib
import importlib
import importlib.util
import marshal
import os
import pickle
import sys
import types
from typing import IO, Any

from ._command import Error

# The globals that pytest's rewritten assertions use.
_PYTEST_GLOBALS = {"@py_builtins": "builtins", "@pytest_ar": "_pytest.assertion.rewrite"}

is_in_rank = False


def _import(name: str, file: str) -> types.ModuleType:
    # Under another name, a script does not run its main part again.
    name = "__collcheck_main__" if name == "__main__" else name
    if name not in sys.modules:
        with contextlib.suppress(ImportError, ValueError):
            if (found := importlib.util.find_spec(name)) and found.origin == file:
                return importlib.import_module(name)
        spec = importlib.util.spec_from_file_location(name, file)
        if spec is None or spec.loader is None:
            raise ImportError(f"cannot import {file}")
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def _look_up(module: str, file: str, name: str) -> object:
    found: object = _import(module, file)
    for part in name.split("."):
        found = getattr(found, part)
    return found


def _make_function(module: str, file: str, code: bytes, uses_pytest: bool) -> types.FunctionType:
    names, body = vars(_import(module, file)), marshal.loads(code)
    if uses_pytest:
        names.update({name: importlib.import_module(source) for name, source in _PYTEST_GLOBALS.items()})
    return types.FunctionType(body, names, closure=tuple(types.CellType() for _ in body.co_freevars))


def _fill_function(function: types.FunctionType, state: tuple[Any, Any, list[object]]) -> None:
    function.__defaults__, function.__kwdefaults__, values = state
    for cell, value in zip(function.__closure__ or (), values, strict=True):
        cell.cell_contents = value


def _is_file(name: str | None) -> bool:
    """A script on standard input has the name `<stdin>`."""
    return name is not None and os.path.isfile(name)


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.ModuleType):
            return importlib.import_module, (value.__name__,)
        if not isinstance(value, types.FunctionType | type) or value.__module__ == __name__:
            return NotImplemented
        names = value.__globals__ if isinstance(value, types.FunctionType) else {}
        if (
            isinstance(value, types.FunctionType)
            and "<" in value.__qualname__
            and _is_file(names.get("__file__"))
        ):
            source = (
                names["__name__"],
                names["__file__"],
                marshal.dumps(value.__code__),
                "@pytest_ar" in names,
            )
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            state = value.__defaults__, value.__kwdefaults__, cells
            return _make_function, source, state, None, None, _fill_function
        module = sys.modules.get(value.__module__)
        file = getattr(module, "__file__", None)
        if value.__module__ == "__main__" and not _is_file(file):
            raise Error(
                f"the ranks cannot import `{value.__qualname__}`, which is in no file; "
                "move it from the notebook or the prompt into a module"
            )
        # pytest may have imported a test's module from a folder that is not on the path.
        if (
            file
            and (value.__module__ == "__main__" or hasattr(module, "@pytest_ar"))
            and "<" not in value.__qualname__
        ):
            return _look_up, (value.__module__, file, value.__qualname__)
        return NotImplemented


def dump(file: IO[bytes], search_path: list[str], call: object) -> None:
    pickle.dump(search_path, file)
    try:
        _Pickler(file).dump(call)
    except (pickle.PicklingError, AttributeError, TypeError, ValueError) as cause:
        raise Error(
            f"the function, what it closes over and its arguments must be picklable: {cause}"
        ) from cause


def run_rank(file: IO[bytes]) -> None:
    import torch

    global is_in_rank
    is_in_rank = True
    function, args, init, eager = pickle.load(file)
    rank = int(os.environ["RANK"])
    if init:
        gpu = int(os.environ["LOCAL_RANK"])
        torch.cuda.set_device(gpu)
        torch.distributed.init_process_group("nccl", device_id=torch.device("cuda", gpu) if eager else None)
    function(rank, *args)
