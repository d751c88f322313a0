"""`torch.compile`. Dynamo traces for real, with its guards, recompilations and collectives.

Its fake tensors are on the CPU, since autograd would ask for a driver, but the traced code is told the GPU.
"""

import functools
import os
import sys
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import torch
from torch._dynamo import convert_frame, output_graph, trace_rules
from torch._dynamo.variables import ConstantVariable, TensorVariable, torch_function
from torch.utils._python_dispatch import _disable_current_modes

from ..events import Note
from . import inductor, link, memory, operators, placement, site
from .patch import Function, after_import, native, replace, wrap

# In PyTorch 2.8 our modes make every rank recompile, which would hide one that does so alone.
_CAN_TRACE = torch.__version__ >= "2.13"
_CPU = torch.device("cpu")
_STREAM_WORDS = {"stream", "set_stream", "wait_stream", "wait_event", "record_event"}

_has_guard_collectives = False
# Where a function was first left as it is, and the first setting that it would have to be traced for.
_first_plain: str | None = None
_unseen_setting: str | None = None


def _has_collectives() -> bool:
    return _has_guard_collectives or torch._dynamo.config.enable_compiler_collectives


def report_gaps() -> None:
    setting = "Dynamo's collectives" if _has_collectives() else _unseen_setting or inductor.unseen_setting({})
    if _first_plain is not None and setting:
        text = f"with {setting} on, this must be traced, which takes PyTorch 2.13 and code that runs on CPUs"
        link.log(Note(_first_plain, text, is_gap=True))


def _own_code() -> list[CodeType]:
    package = __name__.partition(".")[0]
    modules = [module for name, module in list(sys.modules.items()) if name.partition(".")[0] == package]
    values = [value for module in modules for value in vars(module).values()]
    values += [member for value in values if isinstance(value, type) for member in vars(value).values()]
    codes = [value.__code__ for value in values if isinstance(value, FunctionType)]
    for code in codes:
        codes += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
    return [code for code in codes if code.co_filename.startswith(site.OURS)]


@functools.cache
def _admit_dynamo() -> None:
    _hide_recorder()
    _show_gpus()
    # A frame that cannot be traced on CPUs runs as it is.
    torch._dynamo.config.suppress_errors = True

    @wrap(convert_frame, "_compile")
    def _(old: Function, code: CodeType, *args: Any, **kwargs: Any) -> Any:
        global _first_plain
        if _STREAM_WORDS & set(code.co_names) and not site.is_pytorch(code.co_filename):
            text = "how Inductor orders the streams and events of this compiled function is not recorded"
            link.log(Note(site.describe(code.co_filename, code.co_firstlineno), text, is_gap=True))
        try:
            with placement.truthful(True):
                return old(code, *args, **kwargs)
        except Exception as error:
            if not isinstance(error, torch._dynamo.exc.Unsupported):
                _first_plain = _first_plain or site.here()
            raise

    @wrap(output_graph.OutputGraph, "run_compiler_collective")
    def _(old: Function, graph: Any) -> None:
        # Dynamo has put all modes aside.
        with _disable_current_modes(), operators.observed(), placement.truthful(False):
            old(graph)

    # It would cut graphs at DDP's buckets, whose calls keep their order in any case.
    replace(torch.nn.parallel.DistributedDataParallel, "_get_active_ddp_module", lambda *_: None)


def _hide_recorder() -> None:
    """Dynamo must not compile it. A call of a stand-in ends the graph, unless it is a tensor's method."""
    frames = native._dynamo.eval_frame
    never = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
    for code in _own_code():
        frames.set_code_exec_strategy(code, never)
    trace_rules.FORCE_SKIP_FILES.update(
        {str(path) for path in Path(site.OURS).rglob("*.py")} - {placement.__file__}
    )

    # Our mode is traced only where it lies on top of another.
    @wrap(torch_function.SymbolicTorchFunctionState, "in_torch_function_mode")
    def _(old: Function, state: Any) -> bool:
        return any(not isinstance(mode.value, placement.Placement) for mode in state.mode_stack)


def _show_gpus() -> None:
    def device_of(variable: Any, tx: Any) -> torch.device:
        """A result is taken to be where the graph's inputs are, unless its operator names a device."""
        nodes, found = [variable.as_proxy().node], None
        for node in nodes:
            if "grapharg" in node.meta and isinstance(example := node.meta["grapharg"].example, torch.Tensor):
                found = memory.device_of(example)
            elif (named := _named_device(node)) is not None:
                found = placement.index_of(named)
            else:
                nodes += [each for each in node.all_input_nodes if each not in nodes]
            if found is not None:
                return torch.device("cuda", found)
        return variable.device  # type: ignore[no-any-return]

    replace(TensorVariable, "method_attr_device", lambda it, tx: ConstantVariable.create(device_of(it, tx)))
    for kind in ("cuda", "cpu"):
        method = lambda it, tx, kind=kind: ConstantVariable.create(device_of(it, tx).type == kind)  # noqa: E731
        setattr(TensorVariable, f"method_attr_is_{kind}", method)

    @wrap(torch._dynamo.utils, "run_node")
    def _(old: Function, tracer: Any, node: Any, args: Any, kwargs: dict[str, Any], module: Any) -> Any:
        if kwargs.get("device") is not None and placement.as_device(kwargs["device"]).type == "cuda":
            kwargs = {**kwargs, "device": _CPU}
        return old(
            tracer, node, args, {name: it for name, it in kwargs.items() if name != "pin_memory"}, module
        )


def _named_device(node: torch.fx.Node) -> torch.device | None:
    named = node.kwargs.get("device")
    if node.op == "call_method" and node.target in ("cpu", "cuda", "to"):
        named = next(iter(node.args[1:]), named) or (None if node.target == "to" else node.target)
    return placement.as_device(named) if isinstance(named, str | int | torch.device) else None


def _options(kwargs: dict[str, Any]) -> dict[str, Any]:
    mode = kwargs.get("mode")
    options = {**(torch._inductor.list_mode_options(mode) if mode else {}), **(kwargs.get("options") or {})}
    return {**options, inductor.CUDA_GRAPHS: True} if kwargs.get("backend") == "cudagraphs" else options


def _traced(compile: Function, model: Any, kwargs: dict[str, Any]) -> Any:
    _admit_dynamo()
    kept = {
        name: value for name, value in kwargs.items() if name in ("dynamic", "disable", "recompile_limit")
    }
    if callable(kwargs.get("backend")):
        kept = {**kwargs, "fullgraph": False}
    else:
        kept["backend"] = _Backend(_options(kwargs))
    del os.environ["TORCHDYNAMO_DISABLE"]
    try:
        return compile(model, **kept)
    finally:
        os.environ["TORCHDYNAMO_DISABLE"] = "1"


class _Backend:
    """Equal ones share their compiled code, as Inductor's do."""

    def __init__(self, options: dict[str, Any]) -> None:
        self._options = options

    def __call__(self, module: Any, _: object) -> Function:
        return inductor.runner(module, self._options)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Backend) and other._options == self._options


def install() -> None:
    @wrap(torch, "compile")
    def _(old: Function, model: Any = None, **kwargs: Any) -> Any:
        global _first_plain, _unseen_setting
        if model is None:
            return functools.partial(torch.compile, **kwargs)
        if site.is_caller_pytorch() and "backend" in kwargs and not hasattr(model, "__self__"):
            # Such as `flex_attention`, which compiles only to reach its operator.
            return old(model, **kwargs)
        link.note("compiled code ran without Inductor")
        _unseen_setting = _unseen_setting or inductor.unseen_setting(_options(kwargs))
        if _CAN_TRACE:
            return _traced(old, model, kwargs)
        _first_plain = _first_plain or site.here()
        return old(model, **kwargs)

    @wrap(torch.compiler, "set_enable_guard_collectives")
    def _(old: Function, enabled: bool) -> Any:
        global _has_guard_collectives
        _has_guard_collectives = enabled
        return old(enabled)

    def compile_fx(module: Any, *_: object, config_patches: Any = None, **__: object) -> Function:
        """For a backend of the script's own. Inductor's kernels would run unseen."""
        return inductor.runner(module, config_patches or {})

    after_import("torch._inductor.compile_fx", lambda module: replace(module, "compile_fx", compile_fx))
