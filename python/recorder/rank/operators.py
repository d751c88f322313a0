"""Sees every operator, and takes it apart into the plain ones that `kernel` runs."""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

import torch
from torch._subclasses.fake_tensor import is_fake
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes, _get_current_dispatch_mode

from . import (
    backward,
    contents,
    devices,
    fakes,
    futures,
    link,
    memory,
    placement,
    reductions,
    schemas,
    site,
    tasks,
)
from .gpu_only import stand_ins
from .kernel import Kernel
from .memory import tensors_in
from .patch import Function, native, replace, wrap

_Keys = native.DispatchKey
_FAKE_MODE = native._TorchDispatchModeKey.FAKE
_PROXY_MODE = native._TorchDispatchModeKey.PROXY
_COMMUNICATION = {"c10d", "_c10d_functional", "_c10d_functional_autograd", "c10d_functional", "_dtensor"}
_UNSEEN = {"symm_mem", "nvshmem"}
_CPU = torch.device("cpu")


class Operators(TorchDispatchMode):
    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        named = placement.intent.named
        if (device := kwargs.get("device")) is not None and device.type == "cuda":
            named, kwargs = (placement.index_of(device),), {**kwargs, "device": _CPU}
        if kwargs.get("pin_memory"):
            kwargs = {**kwargs, "pin_memory": False}
        if getattr(func, "namespace", "") in _COMMUNICATION and _is_without_data((args, [*kwargs.values()])):
            link.gap(
                "a communication call on fake tensors that a library has made was not recorded"
                if contents.is_on
                else "a communication call on fake or meta tensors was not recorded; add `--shapes-only`"
            )
        if native._get_dispatch_mode(_FAKE_MODE):
            return func(*args, **kwargs)
        if not isinstance(func, torch._ops.OpOverload):
            return self._run_higher_order(func, args, kwargs)
        if func.namespace == "profiler":
            # An optimizer marks its step so. That counts the steps of one which does no work on the GPU.
            site.here()
        if func.namespace in _UNSEEN:
            link.unsupported(f"the operator `{func.name()}`, which waits for other ranks by itself")
        if any(kind.__torch_dispatch__ is not native._disabled_torch_dispatch_impl for kind in types):
            # A subclass such as DTensor makes operators of plain tensors out of it, which come back here.
            return NotImplemented
        if (stand_in := stand_ins.for_operator(func)) and _is_for_a_gpu(named, (args, [*kwargs.values()])):
            with self, placement.Placement(), placement.intending(None, args):
                return stand_in(*args, **kwargs)
        kind = schemas.kind_of(func)
        if kind.composite is not None:
            op = dict(zip(kind.arguments, args, strict=False)).get("reduce_op")
            with self, placement.intending(named, placement.intent.args), reductions.asking(op):
                return func._op_dk(kind.composite, *args, **kwargs)
        with native.DisableTorchFunction():
            if contents.is_on and fakes.has_meta(args, kwargs):
                return fakes.run_on_meta(func, kind, args, kwargs)
            if kind.name in ("resize_", "resize_as_"):
                return _resize(func, args, kwargs)
            return func(*args, **kwargs) if kind.is_no_work else Kernel(func, kind, named, args, kwargs).run()

    def _run_higher_order(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Such as `flex_attention`. Its plain form is made of operators, which come back here."""
        if native._get_dispatch_mode(_PROXY_MODE):
            return func(*args, **kwargs)
        kernels, keys = (
            getattr(func, "py_kernels", {}),
            (_Keys.CompositeExplicitAutograd, _Keys.BackendSelect),
        )
        if (plain := next((kernels[key] for key in keys if key in kernels), None)) is None:
            link.unsupported(f"the operator `{func.name()}`, whose reads and writes cannot be seen")
        if "_get_current_dispatch_mode" in (names := getattr(plain, "__globals__", {})):
            # Some insist that no mode is left.
            names["_get_current_dispatch_mode"] = _other_dispatch_mode
        with self, placement.Placement(), stand_ins.one_kernel():
            return plain(*args, **kwargs)


def _is_for_a_gpu(named: tuple[int | None] | None, arguments: object) -> bool:
    places = [memory.device_of(tensor) for tensor in tensors_in(arguments)]
    return not places or any(place is not None for place in (*places, *(named or ())))


def _other_dispatch_mode() -> object:
    mode = _get_current_dispatch_mode()
    return None if isinstance(mode, Operators) else mode


def _resize(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """A tensor that outgrows its memory is copied to new memory."""
    block, storage = memory.block_of(args[0]), memory.storage_of(args[0])
    if block is None or block.device is None:
        return func(*args, **kwargs)
    size_bytes = storage.nbytes()
    result = func(*args, **kwargs)
    if storage.nbytes() != size_bytes:
        stream, copied = devices.stream(block.device), [memory.Span(block, 0, size_bytes)] * (size_bytes > 0)
        memory.log_access(stream, copied, [])
        block.free()
        block.allocate()
        memory.log_access(stream, [], copied)
    return result


def _is_without_data(arguments: object) -> bool:
    """Not while a graph is traced, since its calls are seen when it runs."""
    if native._get_dispatch_mode(_PROXY_MODE):
        return False
    with native.DisableTorchFunction():
        has_no_data = any(is_fake(it) or (it.is_meta and not contents.is_on) for it in tensors_in(arguments))
    return has_no_data or native._get_dispatch_mode(_FAKE_MODE) is not None


@contextlib.contextmanager
def observed() -> Iterator[None]:
    """Modes are a thread's own, so each thread needs this."""
    # Otherwise `torch.tensor` moves its data to the device out of any mode's sight.
    native._set_only_lift_cpu_tensors(True)
    with placement.Placement(), Operators():  # type: ignore[no-untyped-call]
        yield


def install() -> None:
    @wrap(torch.UntypedStorage, "resize_")
    def _(old: Function, storage: Any, size: int) -> Any:
        # FSDP frees and allocates in this way.
        if (block := getattr(storage, "_collcheck", None)) is not None and size != storage.nbytes():
            tasks.complete(claim[0] for claim in block.claims)
            block.free()
            block.allocate()
        return contents.resize(storage, size, old)

    @wrap(torch.autograd.graph, "_engine_run_backward")
    def _(old: Function, roots: Any, *args: Any, **kwargs: Any) -> Any:
        gradients = args[0] if args else kwargs["grad_tensors"]
        # A mode is off while it handles a call, and `backward` is one, but its hooks need the mode.
        has_mode = any(
            isinstance(mode, placement.Placement)
            for mode in torch.overrides._get_current_function_mode_stack()
        )
        implied = list(tensors_in(roots)) or None
        with (
            contextlib.nullcontext() if has_mode else placement.Placement(),
            placement.intending(None, implied),
        ):
            try:
                with backward.following(roots, gradients, kwargs.get("accumulate_grad", False)):
                    return old(roots, *args, **kwargs)
            finally:
                if native._current_graph_task_id() == -1:
                    devices.backward_passes += 1
                    futures.await_all_unseen()

    @wrap(torch._ops.HigherOrderOperator, "dispatch")
    def _(old: Function, op: Any, /, *args: Any, **kwargs: Any) -> Any:
        # Such an operator refuses a mode that it has no rule for.
        if Operators not in op.python_key_table:
            op.python_key_table[Operators] = lambda mode, *a, **k: mode.__torch_dispatch__(op, (), a, k)
        return old(op, *args, **kwargs)

    apply = vars(torch.autograd.Function)["apply"]

    def apply_with_tags(cls: type, *args: Any, **kwargs: Any) -> Any:
        # No mode sees this call.
        _alive = backward.tag_accumulators(tensors_in(args))
        return apply.__get__(None, cls)(*args, **kwargs)

    replace(
        torch.autograd.Function,
        "apply",
        classmethod(functools.wraps(torch.autograd.Function.apply)(apply_with_tags)),
    )

    @wrap(torch.nn.parallel.DistributedDataParallel, "_ddp_init_helper")
    def _(old: Function, model: Any, parameters: Any, *args: Any, **kwargs: Any) -> Any:
        # The reducer makes the accumulators, in C++, and keeps them.
        _alive = backward.tag_accumulators(parameters)
        return old(model, parameters, *args, **kwargs)

    # PyTorch 2.16 has neither.
    for name in {"trace", "trace_module"} & vars(torch.jit).keys():

        @wrap(torch.jit, name)
        def _(old: Function, *args: Any, **kwargs: Any) -> Any:
            # The tracer would take our own questions about tensors for the script's.
            with _disable_current_modes():
                return old(*args, **kwargs)

    @wrap(threading.Thread, "_bootstrap_inner")
    def _(old: Function, thread: threading.Thread) -> None:
        with observed() if link.is_rank else contextlib.nullcontext():
            old(thread)
