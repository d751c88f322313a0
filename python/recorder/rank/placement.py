"""Makes CPU tensors look as if they were where the script put them.

PyTorch's Python then takes the same paths as on a GPU, with FSDP's streams and DDP's device checks, and
a read by the host can be told from work on the device.
"""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from . import backward, contents, devices, host_reads, link, memory, missing_reads, rng, streams
from .gpu_only import attention, stand_ins
from .patch import Function, native, replace, wrap

_CPU = torch.device("cpu")
_FROM_DATA = (torch.tensor, native.TensorBase.new_tensor)
_MAYBE_ALIASING = (torch.as_tensor, torch.asarray)
_parse_to = native._nn._parse_to

# The GPU that was worked on last. Memory that C++ allocates for itself is taken to be there.
last_used: int | None = None


class _Intent(threading.local):
    # The device that the running Python call names, in a tuple since None is the host.
    named: tuple[int | None] | None = None
    # That call's arguments, or None if C++ was entered some other way.
    args: object = None
    # Whether tensors say where they really are.
    is_truthful = False


intent = _Intent()


@contextlib.contextmanager
def intending(named: tuple[int | None] | None, args: object) -> Iterator[None]:
    before = intent.named, intent.args
    intent.named, intent.args = named, args
    try:
        yield
    finally:
        intent.named, intent.args = before


@contextlib.contextmanager
def truthful(is_truthful: bool) -> Iterator[None]:
    before, intent.is_truthful = intent.is_truthful, is_truthful
    try:
        yield
    finally:
        intent.is_truthful = before


def implied_device() -> int | None:
    """Where the result of an operator without tensor arguments belongs."""
    if intent.args is None:
        return devices.current.device if last_used is None else last_used
    return memory.first_device(list(memory.tensors_in(intent.args)))


def as_device(value: Any) -> torch.device:
    with native.DisableTorchFunction():
        return torch.device("cuda", value) if isinstance(value, int) else torch.device(value)


def index_of(device: torch.device) -> int | None:
    """Which GPU it is, if any."""
    if device.type != "cuda":
        return None
    return devices.current.device if device.index is None else devices.require(device.index)


def call(func: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Calls a function of PyTorch's with the CPU for its device."""
    named, is_pinned = None, kwargs.get("pin_memory")
    is_from_data = func in _FROM_DATA or func in _MAYBE_ALIASING
    if is_from_data:
        args = tuple(map(host_reads.unwatched, args))
    if kwargs:
        if isinstance(kwargs.get("generator"), rng.DeviceGenerator):
            tensors = memory.tensors_in((args, [*kwargs.values()]))
            is_sharded = any(hasattr(each, "_local_tensor") for each in tensors)
            with rng.drawing_from(kwargs["generator"], as_default=is_sharded):
                return call(func, args, {name: it for name, it in kwargs.items() if name != "generator"})
        kwargs = {name: value for name, value in kwargs.items() if name != "pin_memory"}
        # Our own `_CPU` comes from a call of this function further out.
        is_named = kwargs.get("device") is not None and kwargs["device"] is not _CPU
        if is_named and (device := as_device(kwargs["device"])).type in ("cuda", "cpu"):
            if func in _MAYBE_ALIASING and args:
                source = args[0] if isinstance(args[0], torch.Tensor) else None
                if source is not None or hasattr(args[0], "__array_interface__"):
                    return _to(call(func, args, {**kwargs, "device": None}), device)
            named, kwargs["device"] = (index_of(device),), _CPU
    if func is torch.nn.functional.one_hot:
        func = _one_hot
    if func is native._nn.scaled_dot_product_attention:
        func = attention.choosing_as_a_gpu
    if stand_ins.is_a_librarys(func):
        func = functools.partial(stand_ins.call_operator, Placement(), func)
    if is_from_data:
        host_reads.read_elements(args[-1] if args else kwargs.get("data"))
    _alive = (
        backward.tag_accumulators(memory.tensors_in((args, [*kwargs.values()])))
        if getattr(func, "__name__", "") != "__get__"
        else None
    )
    outer = intent.named, intent.args
    intent.named, intent.args = named or intent.named, args or [*kwargs.values()]
    try:
        if contents.is_on:
            result = missing_reads.call(func, args, kwargs, is_from_data)
        else:
            result = func(*args, **kwargs)
    finally:
        intent.named, intent.args = outer
    is_upload = func in _FROM_DATA or (func in _MAYBE_ALIASING and named)
    if is_upload and (index := memory.device_of(result)) is not None and not result.is_meta:
        streams.sync(devices.stream(index))
    return memory.pin(result) if is_pinned and isinstance(result, torch.Tensor) else result


def _one_hot(input: torch.Tensor, num_classes: int = -1) -> torch.Tensor:
    """On a GPU it does not read its input to check it (`Onehot.cpp`)."""
    tensor = input
    if num_classes == -1 or tensor.dtype != torch.int64 or not tensor.is_cuda:
        return torch.nn.functional.one_hot(tensor, num_classes)
    return tensor.new_zeros(*tensor.shape, num_classes).scatter_(-1, tensor.unsqueeze(-1), 1)


class Placement(TorchFunctionMode):
    def __torch_function__(self, func: Function, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return func(*args, **kwargs or {})
        if func is torch.device or func is _parse_to:
            if args and type(args[0]) is int:
                args = (as_device(args[0]), *args[1:])
            if kwargs and type(kwargs.get("device")) is int:
                kwargs = {**kwargs, "device": as_device(kwargs["device"])}
            return func(*args, **kwargs or {})
        return call(func, args, kwargs or {})


def _device(tensor: torch.Tensor) -> torch.device:
    with native.DisableTorchFunction():
        block = memory.block_of(tensor)
        if block is None or block.device is None or intent.is_truthful or tensor.is_meta:
            return memory.real_device(tensor)  # type: ignore[no-any-return]
        return torch.device("cuda", block.device)


def _to(tensor: torch.Tensor, *args: Any, copy: bool = False, **kwargs: Any) -> Any:
    if args and args[0] is _CPU:
        # A mode or a subclass was handed our own call, and has looked the method up by its name.
        return native.TensorBase.to(tensor, *args, copy=copy, **kwargs)
    if args and isinstance(args[0], torch.Tensor):
        args = (args[0].device, args[0].dtype, *args[1:])
    if "other" in kwargs or "tensor" in kwargs:
        return _to(tensor, kwargs.pop("other", kwargs.pop("tensor", None)), copy=copy, **kwargs)
    target = kwargs.pop("device", None)
    if args and not isinstance(args[0], torch.dtype):
        target, args = args[0], args[1:]
    if args and args[0] is None:
        args = (tensor.dtype, *args[1:])
    device = None if target is None else as_device(target)
    if device is None or device.type not in ("cuda", "cpu"):
        return native.TensorBase.to(tensor, device, *args, copy=copy, **kwargs)
    index = index_of(device)
    with intending((index,), intent.args):
        return native.TensorBase.to(
            tensor, _CPU, *args, copy=copy or index != memory.device_of(tensor), **kwargs
        )


def _cuda(tensor: torch.Tensor, device: Any = None, non_blocking: bool = False, **kwargs: Any) -> Any:
    return _to(tensor, "cuda" if device is None else device, non_blocking=non_blocking, **kwargs)


def _type(tensor: torch.Tensor, dtype: Any = None, non_blocking: bool = False, **kwargs: Any) -> Any:
    if dtype is None:
        with native.DisableTorchFunction():
            name = native.TensorBase.type(tensor)
        return name.replace("torch.", "torch.cuda.") if tensor.is_cuda else name
    if isinstance(dtype, torch.dtype):
        return _to(tensor, dtype, non_blocking, **kwargs)
    name = dtype if isinstance(dtype, str) else f"{dtype.__module__}.{dtype.__name__}"
    dtype = getattr(getattr(torch, name.rpartition(".")[2]), "dtype", torch.get_default_dtype())
    dtype = dtype if isinstance(dtype, torch.dtype) else torch.get_default_dtype()
    return _to(tensor, "cuda" if ".cuda." in name else "cpu", dtype, non_blocking, **kwargs)


def _record_stream(tensor: torch.Tensor, stream: streams.Stream) -> None:
    with native.DisableTorchFunction():
        if block := memory.block_of(tensor):
            block.record_stream(stream.name)


def _legacy_type(name: str) -> type:
    """Such as `torch.cuda.FloatTensor`."""
    on_host = getattr(torch, name)

    class Kind(type):
        def __instancecheck__(cls, value: Any) -> bool:
            return isinstance(value, on_host) and value.is_cuda

        def __call__(cls, *args: Any, device: Any = None) -> Any:
            with intending(None, ()):
                return _cuda(on_host(*args), device)

    return Kind(name, (), {"dtype": on_host.dtype, "is_cuda": True, "__module__": "torch.cuda"})


def install() -> None:
    members = {
        "device": property(_device),
        "is_cuda": property(lambda tensor: memory.device_of(tensor) is not None and not tensor.is_meta),
        "is_cpu": property(lambda tensor: tensor.device.type == "cpu"),
        "get_device": lambda tensor: tensor.device.index if tensor.is_cuda else -1,
        "to": _to,
        "cuda": _cuda,
        "cpu": lambda tensor, **kwargs: _to(tensor, "cpu", **kwargs),
        "type": _type,
        "type_as": lambda tensor, other: _to(tensor, other),
        "pin_memory": lambda tensor, device=None: (
            tensor if tensor.is_pinned() else memory.pin(tensor.clone())
        ),
        "is_pinned": lambda tensor, device=None: memory.is_pinned(tensor),
        "record_stream": _record_stream,
    }
    for name, member in members.items():
        setattr(torch.Tensor, name, member)
    for kind in ("BFloat16", "Bool", "Byte", "Char", "Double", "Float", "Half", "Int", "Long", "Short"):
        setattr(torch.cuda, f"{kind}Tensor", _legacy_type(f"{kind}Tensor"))
    make_wrapper = native.TensorBase._make_wrapper_subclass

    def make_on_cpu(*args: Any, **kwargs: Any) -> Any:
        if kwargs.get("device") is not None and as_device(kwargs["device"]).type == "cuda":
            kwargs["device"] = _CPU
        return make_wrapper(*args, **kwargs)

    replace(torch.Tensor, "_make_wrapper_subclass", staticmethod(make_on_cpu))

    @wrap(torch.utils._device.DeviceContext, "__torch_function__")
    def _(old: Function, self: Any, func: Function, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # The default device's mode may lie below ours, and so name its device after we have looked.
        kwargs = dict(kwargs or {})
        if func in torch.utils._device._device_constructors() and kwargs.get("device") is None:
            kwargs["device"] = self.device
            return call(func, args, kwargs)
        return func(*args, **kwargs)

    @wrap(native, "_group_tensors_by_device_and_dtype")
    def _(old: Function, *args: Any, **kwargs: Any) -> Any:
        groups = old(*args, **kwargs).items()
        return {(group[0][0][0].device, dtype): group for (_, dtype), group in groups}

    @wrap(native, "_construct_storage_from_data_pointer")
    def _(old: Function, address: int, device: Any, size_bytes: int) -> Any:
        # Libraries for recomputation make placeholders on a null pointer.
        if (index := index_of(as_device(device))) is None:
            return old(address, device, size_bytes)
        if address:
            link.unsupported("a storage that is made of a GPU's address")
        memory.settle_on(storage := old(0, _CPU, size_bytes), index)
        return storage

    @wrap(torch.UntypedStorage, "clone")
    def _(old: Function, storage: Any) -> Any:
        if (block := getattr(storage, "_collcheck", None)) is None:
            return old(storage)
        clone = torch.UntypedStorage(storage.nbytes())
        memory.settle_on(clone, block.device)
        return clone.copy_(storage)

    @wrap(torch.serialization, "default_restore_location")
    def _(old: Function, storage: Any, location: str) -> Any:
        if not location.startswith("cuda"):
            return old(storage, location)
        memory.settle_on(getattr(storage, "_untyped_storage", storage), index_of(as_device(location)))
        return storage

    @wrap(torch.serialization, "location_tag")
    def _(old: Function, storage: Any) -> Any:
        device = getattr(getattr(storage, "_collcheck", None), "device", None)
        return old(storage) if device is None else f"cuda:{device}"
