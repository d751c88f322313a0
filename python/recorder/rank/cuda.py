"""`torch.cuda` and `torch.accelerator`, on a node with one GPU for each of its ranks."""

import collections
import itertools
import os
import sys
import traceback
from types import FunctionType, SimpleNamespace
from typing import Any

import torch

from . import devices, link, memory, placement, rng, streams
from .patch import Function, after_import, constant, native, replace, wrap


class Cuda(SimpleNamespace):
    """Being ours, it is not the script's fault if it lacks a member."""


_GPU = Cuda(
    name="collcheck's stand-in GPU",
    major=9,
    minor=0,
    total_memory=80 << 30,
    multi_processor_count=132,
    max_threads_per_multi_processor=2048,
    warp_size=32,
    L2_cache_size=50 << 20,
    uuid="00000000-0000-0000-0000-000000000000",
    gcnArchName="",
)

_DO_NOTHING = """init _lazy_init empty_cache ipc_collect reset_peak_memory_stats reset_max_memory_allocated
    reset_max_memory_cached reset_accumulated_memory_stats set_per_process_memory_fraction set_sync_debug_mode
    seed seed_all _sleep _record_memory_history _dump_snapshot _set_allocator_settings"""
_ZERO = """memory_allocated max_memory_allocated memory_reserved max_memory_reserved memory_cached
    max_memory_cached utilization memory_usage device_memory_used get_sync_debug_mode"""
_MOST_CALLERS = 4

_is_set = False


class _ExternalStream(streams.Stream):
    def __init__(self, *_: object, **__: object) -> None:
        link.unsupported("a stream that was made outside PyTorch")


def _refuse_symmetric_memory(module: Any) -> None:
    """Its kernels wait for other ranks by themselves."""

    def refuse(*_: object, **__: object) -> None:
        link.unsupported("symmetric memory")

    later = [name for name in ("get_mem_pool", "get_mempool_allocator") if hasattr(module, name)]
    for name in ("rendezvous", "get_symm_mem_workspace", *later):
        replace(module, name, refuse)
    module.set_backend = refuse
    # The default backend allocates without its peers.
    replace(module, "empty", torch.empty if os.environ.get("TORCH_SYMMMEM", "CUDA") == "CUDA" else refuse)
    for name in ("empty_strided_p2p", "rendezvous"):
        replace(module._SymmetricMemory, name, staticmethod(refuse))


def _register_host_memory(address: int, size_bytes: int, flags: int) -> int:
    """Pins the storage at that address, which is looked for among the callers' variables."""
    with native.DisableTorchFunction():
        for frame, _ in itertools.islice(traceback.walk_stack(sys._getframe(1)), _MOST_CALLERS):
            for value in list(frame.f_locals.values()):
                storage = memory.storage_of(value) if type(value) is torch.Tensor else value
                if type(storage) is torch.UntypedStorage and storage.data_ptr() == address:
                    memory.pin_storage(storage)
                    return 0
    link.unsupported("`cudaHostRegister` of memory that no variable holds as a tensor or a storage")


def _set_device(device: Any) -> int:
    """Returns the one before."""
    global _is_set
    before = devices.current.device
    if device is not None and not (isinstance(device, int) and device < 0):
        index = placement.index_of(placement.as_device(getattr(device, "idx", device)))
        devices.current.device, _is_set = before if index is None else index, True
    return before


def _set_stream(stream: streams.Stream | None) -> None:
    if stream is not None:
        stream.make_current()


def _current_stream(device: object = None) -> streams.Stream:
    return streams.Stream.named(devices.stream(streams.index_of(device)))


def _set_rng_state(state: torch.Tensor, device: object = None) -> None:
    rng.generator.set_state(state)


def _generator_class() -> type:
    real = torch.Generator

    class Kind(type):
        def __instancecheck__(cls, value: object) -> bool:
            return isinstance(value, real)

        def __call__(cls, device: object = "cpu") -> object:
            return rng.DeviceGenerator() if placement.as_device(device).type == "cuda" else real()

    return Kind("Generator", (), {"__module__": "torch"})


def _functions() -> dict[str, object]:
    return {
        **dict.fromkeys(_DO_NOTHING.split(), constant()),
        **dict.fromkeys(_ZERO.split(), constant(0)),
        **dict.fromkeys(
            ["is_available", "is_bf16_supported", "is_tf32_supported", "_is_compiled"], constant(True)
        ),
        "can_device_access_peer": constant(True),
        "_is_in_bad_fork": constant(False),
        **dict.fromkeys(["set_device", "_exchange_device", "_maybe_exchange_device"], _set_device),
        **dict.fromkeys(["manual_seed", "manual_seed_all"], rng.generator.manual_seed),
        **dict.fromkeys(
            ["memory_stats", "memory_stats_as_nested_dict"], lambda *_, **__: collections.defaultdict(int)
        ),
        # DeviceMesh chooses a device unless the script has.
        "is_initialized": lambda: _is_set,
        "device_count": lambda: len(devices.visible()),
        "current_device": lambda: devices.current.device,
        "get_device_name": constant(_GPU.name),
        "get_device_capability": constant((_GPU.major, _GPU.minor)),
        "get_device_properties": constant(_GPU),
        "get_arch_list": constant(["sm_90"]),
        "mem_get_info": constant((_GPU.total_memory, _GPU.total_memory)),
        "memory_summary": constant(""),
        "memory_snapshot": lambda *_, **__: [],
        "synchronize": streams.sync_device,
        "current_stream": _current_stream,
        "default_stream": lambda device=None: streams.Stream.named(devices.named(streams.index_of(device))),
        "set_stream": _set_stream,
        "stream": streams.StreamContext,
        "StreamContext": streams.StreamContext,
        "Stream": streams.Stream,
        "Event": streams.Event,
        **dict.fromkeys(["ExternalStream", "get_stream_from_external"], _ExternalStream),
        "initial_seed": rng.generator.initial_seed,
        "get_rng_state": lambda device=None: rng.generator.get_state(),
        "get_rng_state_all": lambda: [rng.generator.get_state()] * len(devices.visible()),
        "set_rng_state": _set_rng_state,
        "set_rng_state_all": lambda states: _set_rng_state(list(states)[devices.current.device]),
        "default_generators": (rng.generator,) * devices.per_node,
    }


def _distinct(value: object) -> object:
    """Dynamo tells PyTorch's functions apart by their identity."""
    return (lambda *args, **kwargs: value(*args, **kwargs)) if isinstance(value, FunctionType) else value


def install() -> None:
    functions = {name: _distinct(function) for name, function in _functions().items()}
    modules: list[Any] = [torch.cuda, torch.cuda.memory, torch.cuda.random, torch.cuda.streams]
    for name, function in functions.items():
        for module in modules:
            if hasattr(module, name):
                replace(module, name, function)
    for name in ("range_push", "range_pop", "range_start", "range_end", "mark"):
        replace(torch.cuda.nvtx, name, constant(0))
    for name in ("start", "stop"):
        setattr(torch.cuda.profiler, name, constant())
    torch.cuda.nccl.version = constant((2, 28, 9))
    runtime = dict.fromkeys(["cudaProfilerStart", "cudaProfilerStop", "cudaHostUnregister"], constant(0))
    torch.cuda.cudart = constant(Cuda(**runtime, cudaHostRegister=_register_host_memory))
    torch.backends.cudnn.version = constant()
    after_import("torch.distributed._symmetric_memory", _refuse_symmetric_memory)
    for name, stand_in in (
        ("Stream", streams.Stream),
        ("Event", streams.Event),
        ("Generator", _generator_class()),
    ):
        setattr(torch, name, stand_in)

    accelerator = {
        "getAccelerator": constant(torch.device("cuda")),
        "getDeviceIndex": functions["current_device"],
        **dict.fromkeys(["setDeviceIndex", "exchangeDevice", "maybeExchangeDevice"], _set_device),
        "getStream": _current_stream,
        "setStream": _set_stream,
        "synchronizeDevice": streams.sync_device,
        "isAllocatorInitialized": constant(False),
        "getMemoryInfo": functions["mem_get_info"],
        "getDefaultGenerator": constant(rng.generator),
        **dict.fromkeys(
            ["emptyCache", "emptyHostCache", "resetPeakStats", "resetAccumulatedStats"], constant()
        ),
    }
    for name, function in accelerator.items():
        setattr(native, f"_accelerator_{name}", _distinct(function))
    native._get_accelerator = accelerator["getAccelerator"]
    # A script may allow only attention kernels that the CPU lacks.
    native._set_sdp_use_math = constant()

    @wrap(torch, "set_default_tensor_type")
    def _(old: Function, kind: Any) -> None:
        name = kind if isinstance(kind, str) else f"{kind.__module__}.{kind.__name__}"
        torch.set_default_device("cuda" if ".cuda." in name else None)
        old(name.replace(".cuda.", ".") if ".cuda." in name else kind)

    @wrap(torch.autograd.profiler.profile, "__init__")
    def _(old: Function, self: Any, *args: Any, **kwargs: Any) -> None:
        old(self, *args, **kwargs)
        # Its fallback would fail to record a real CUDA event for each operator, and print a stack each time.
        self.profiler_kind = native._profiler.ProfilerState.KINETO
