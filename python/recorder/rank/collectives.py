"""The kernels of the `c10d` operators. Python, DDP's reducer and functional collectives all end up here."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from ..events import Call
from . import backends, link, memory, operators, pipelines, reductions
from .channel import Channel
from .patch import replace, unobserved
from .transfer import Put, Route, Transfer

Tensor = torch.Tensor

# Those of `ncclDataType` in NCCLUtils.hpp.
_NCCL_DTYPES = {*memory.DTYPES, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz} - {torch.uint32, torch.uint64}

_library: Any = None


def _call(verb: str, tensor: Tensor, counts: list[int] | None = None, **fields: Any) -> Call:
    """A dtype that NCCL lacks goes as its real parts, or as bytes."""
    dtype = tensor.dtype.to_real()
    dtype = dtype if dtype in memory.DTYPES else torch.uint8
    scale = tensor.element_size() // dtype.itemsize
    recv_counts = tuple(count * scale for count in fields.pop("recv_counts", ()))
    scaled = tuple(count * scale for count in counts or [tensor.numel()])
    return Call(verb, memory.DTYPES[dtype], scaled, recv_counts, **fields)


def _reduction(channel: Channel, reduce_op: Any) -> str:
    op = reductions.name_of(reduce_op)
    if op == "premul_sum":
        _require(channel.is_nccl, "Cannot use ReduceOp.PREMUL_SUM with Gloo")
        # Each member has a factor of its own, so it can meet a plain sum.
        return "sum"
    if channel.is_nccl and op.startswith("b"):
        raise ValueError(f"Cannot use ReduceOp.{op.upper()} with NCCL")
    return op


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise ValueError(message)


def _require_member(channel: Channel, rank: int) -> None:
    _require(0 <= rank < channel.size, f"rank {rank} is not in a group of {channel.size}")


def _require_nccl_dtypes(tensors: list[Tensor]) -> None:
    for tensor in tensors:
        if tensor.dtype.to_real() not in _NCCL_DTYPES:
            raise TypeError(f"Input tensor data type is not supported for NCCL process group: {tensor.dtype}")


def _require_alike(tensors: list[Tensor]) -> None:
    _require(len({tensor.dtype for tensor in tensors}) == 1, "all tensors of a call must have the same type")


def _parts(counts: list[int]) -> list[slice]:
    return [slice(end - count, end) for count, end in zip(counts, itertools.accumulate(counts), strict=True)]


def _pieces(channel: Channel) -> list[Route]:
    return [Route(None, member) for member in range(channel.size)]


def _all_reduce(channel: Channel, tensor: Tensor, op: str, **fields: Any) -> Transfer:
    call = _call("all_reduce", tensor, op=op, **fields)
    return Transfer(call, [Put(Route(None), tensor, channel.size)], [(tensor, [Route(None)])])


def _broadcast(channel: Channel, tensor: Tensor, root: int) -> Transfer:
    _require_member(channel, root)
    call = _call("broadcast", tensor, target=root)
    if channel.rank == root:
        return Transfer(call, puts=[Put(Route(None), tensor, channel.size - 1)])
    return Transfer(call, gets=[(tensor, [Route(None)])])


def _reduce(channel: Channel, tensor: Tensor, op: str, root: int) -> Transfer:
    _require_member(channel, root)
    gets = [(tensor, [Route(None)])] * (channel.rank == root)
    return Transfer(_call("reduce", tensor, op=op, target=root), [Put(Route(None), tensor, 1)], gets)


def _collect(
    channel: Channel, outputs: Tensor | list[Tensor], tensor: Tensor
) -> list[tuple[Tensor, list[Route]]]:
    """Where each member's tensor goes."""
    if isinstance(outputs, Tensor):
        _require_alike([outputs, tensor])
        _require(
            outputs.numel() == tensor.numel() * channel.size,
            "output tensor size must be equal to world_size times input tensor size",
        )
        return [(outputs, _pieces(channel))]
    _require_alike([*outputs, tensor])
    _require(len(outputs) == channel.size, f"expected {channel.size} output tensors, but got {len(outputs)}")
    _require(
        outputs[channel.rank].numel() == tensor.numel(), "the rank's own output must have its input's size"
    )
    return [(output, [piece]) for output, piece in zip(outputs, _pieces(channel), strict=True)]


def _all_gather(channel: Channel, outputs: Tensor | list[Tensor], tensor: Tensor) -> Transfer:
    gets = _collect(channel, outputs, tensor)
    counts = [output.numel() for output, _ in gets]
    call = _call("all_gather", tensor) if len(set(counts)) == 1 else _call("all_gather_v", tensor, counts)
    puts = [Put(Route(None, channel.rank), tensor, channel.size)]
    return Transfer(call, puts, gets, has_output_list=isinstance(outputs, list))


def _gather(channel: Channel, outputs: Tensor | list[Tensor], tensor: Tensor, root: int) -> Transfer:
    _require_member(channel, root)
    gets = _collect(channel, outputs, tensor) if channel.rank == root else []
    _require(
        len({output.numel() for output, _ in gets}) <= 1, "all outputs of gather must have the same size"
    )
    puts = [Put(Route(None, channel.rank), tensor, 1)]
    return Transfer(_call("gather", tensor, target=root), puts, gets, has_output_list=True)


def _spread(channel: Channel, output: Tensor, inputs: Tensor | list[Tensor]) -> list[Put]:
    """Each member's share."""
    if isinstance(inputs, Tensor):
        _require_alike([inputs, output])
        _require(
            inputs.numel() == output.numel() * channel.size,
            "input tensor must be the same size as output size times world size",
        )
        parts = _parts([output.numel()] * channel.size)
        return [Put(piece, inputs, 1, part) for piece, part in zip(_pieces(channel), parts, strict=True)]
    _require_alike([*inputs, output])
    _require(len(inputs) == channel.size, f"expected {channel.size} input tensors, but got {len(inputs)}")
    _require(
        inputs[channel.rank].numel() == output.numel(), "the rank's own input must have its output's size"
    )
    return [Put(piece, tensor, 1) for piece, tensor in zip(_pieces(channel), inputs, strict=True)]


def _reduce_scatter(channel: Channel, output: Tensor, inputs: Tensor | list[Tensor], op: str) -> Transfer:
    puts = _spread(channel, output, inputs)
    counts = [put.tensor.numel() for put in puts]
    is_even = len(set(counts)) == 1
    call = (
        _call("reduce_scatter", output, op=op)
        if is_even
        else _call("reduce_scatter_v", output, counts, op=op)
    )
    gets = [(output, [Route(None, channel.rank)])]
    return Transfer(call, puts, gets, has_input_list=isinstance(inputs, list))


def _scatter(channel: Channel, output: Tensor, inputs: list[Tensor], root: int) -> Transfer:
    _require_member(channel, root)
    puts = _spread(channel, output, inputs) if channel.rank == root else []
    _require(len({put.tensor.numel() for put in puts}) <= 1, "all inputs of scatter must have the same size")
    gets = [(output, [Route(None, channel.rank)])]
    return Transfer(_call("scatter", output, target=root), puts, gets, has_input_list=True)


def _split(channel: Channel, tensor: Tensor, splits: list[int]) -> list[int]:
    """The number of elements for each member."""
    if not splits:
        _require(len(tensor) % channel.size == 0, "Tensor's dim 0 does not divide equally across group size")
        return [tensor.numel() // channel.size] * channel.size
    _require(len(splits) == channel.size, "Number of tensor splits not equal to group size")
    _require(sum(splits) == len(tensor) and min(splits) >= 0, "Split sizes doesn't match total dim 0 size")
    return [split * math.prod(tensor.shape[1:]) for split in splits]


def _exchange(
    channel: Channel, tensor: Tensor, sent: list[int], received: list[int], is_even: bool
) -> Transfer:
    """An all_to_all, still without its tensors. NCCL makes it of sends and recvs."""
    _require(
        sent[channel.rank] == received[channel.rank] or not is_even, "input and output must have one size"
    )
    call = _call("all_to_all_v", tensor, sent, recv_counts=received)
    counts = {Route((peer, channel.rank)): count for peer, count in enumerate(call.recv_counts)}
    transfer = Transfer(_call("all_to_all", tensor, sent[:1]) if is_even else call, recv_counts=counts)
    transfer.sent_counts = {Route((channel.rank, peer)): count for peer, count in enumerate(call.counts)}
    return transfer


def _all_to_all_single(channel: Channel, given: dict[str, Any]) -> Transfer:
    output, tensor = given["output"], given["input"]
    _require_alike([output, tensor])
    splits = given["input_split_sizes"], given["output_split_sizes"]
    sent = _split(channel, tensor, splits[0])
    transfer = _exchange(channel, tensor, sent, _split(channel, output, splits[1]), not any(splits))
    transfer.puts = [
        Put(r, tensor, 1, part) for r, part in zip(transfer.sent_counts, _parts(sent), strict=True)
    ]
    transfer.gets = [(output, list(transfer.recv_counts))]
    return transfer


def _all_to_all(channel: Channel, outputs: list[Tensor], inputs: list[Tensor]) -> Transfer:
    _require_alike(outputs + inputs)
    _require(len(outputs) == len(inputs) == channel.size, f"expected {channel.size} inputs and outputs")
    sent, received = ([tensor.numel() for tensor in tensors] for tensors in (inputs, outputs))
    transfer = _exchange(channel, inputs[0], sent, received, False)
    transfer.puts = [
        Put(route, tensor, 1) for route, tensor in zip(transfer.sent_counts, inputs, strict=True)
    ]
    transfer.gets = [(tensor, [route]) for route, tensor in zip(transfer.recv_counts, outputs, strict=True)]
    transfer.has_input_list = transfer.has_output_list = True
    return transfer


def _message(channel: Channel, verb: str, tensor: Tensor, peer: int, user_tag: int) -> Transfer:
    _require_member(channel, peer)
    call = _call(verb, tensor, target=peer, user_tag=user_tag, tag=pipelines.take_tag(verb, tensor))
    if verb == "send":
        route = Route((channel.rank, peer))
        return Transfer(call, puts=[Put(route, tensor, 1)], sent_counts={route: call.counts[0]})
    route = Route((peer, channel.rank))
    return Transfer(call, gets=[(tensor, [route])], recv_counts={route: call.counts[0]})


def barrier(channel: Channel, is_async: bool, device_ids: list[int]) -> Any:
    """On NCCL it is an all_reduce of one float, after which the host waits (`ProcessGroupNCCL::barrier`)."""
    with unobserved():
        transfer = _all_reduce(channel, torch.zeros(1, dtype=torch.float32), "sum", tag="barrier")
        return channel.launch([transfer], is_async, channel.device_for_barrier(device_ids), is_barrier=True)


def _each(channel: Channel, make: Callable[..., Transfer], *lists: Any, **fields: Any) -> list[Transfer]:
    return [make(channel, *tensors, **fields) for tensors in zip(*lists, strict=True)]


def _transfers(name: str, channel: Channel, args: tuple[Any, ...], given: dict[str, Any]) -> list[Transfer]:
    first, second = args[:2]
    op = _reduction(channel, given["reduce_op"]) if "reduce_op" in given else ""
    root = given.get("root_rank", 0)
    match name:
        case "allreduce_" | "allreduce_coalesced_":
            return _each(channel, _all_reduce, first, op=op)
        case "broadcast_":
            return _each(channel, _broadcast, first, root=root)
        case "reduce_":
            return _each(channel, _reduce, first, op=op, root=root)
        case "_allgather_base_":
            return [_all_gather(channel, first, second)]
        case "allgather_" | "allgather_into_tensor_coalesced_":
            return _each(channel, _all_gather, first, second)
        case "allgather_coalesced_":
            return _each(channel, _all_gather, map(list, zip(*first, strict=True)), second)
        case "_reduce_scatter_base_":
            return [_reduce_scatter(channel, first, second, op)]
        case "reduce_scatter_" | "reduce_scatter_tensor_coalesced_":
            return _each(channel, _reduce_scatter, first, second, op=op)
        case "gather_":
            return [_gather(channel, first[0] if first else [], second[0], root)]
        case "gather_into_tensor_":
            return [_gather(channel, first, second, root)]
        case "scatter_":
            return [_scatter(channel, first[0], second[0] if second else [], root)]
        case "alltoall_base_":
            return [_all_to_all_single(channel, given)]
        case "alltoall_":
            return [_all_to_all(channel, first, second)]
        case "send":
            return [_message(channel, "send", first[0], given["dst"], given["tag"])]
        case "recv_":
            return [_message(channel, "recv", first[0], given["src"], given["tag"])]
        case "recv_any_source_" if channel.is_nccl:
            raise RuntimeError("ProcessGroupNCCL does not support recvAnysource")
        case "recv_any_source_":
            link.unsupported("a recv from any source")
    link.unsupported(f"the operator c10d::{name}")


def _premultiply(transfers: list[Transfer]) -> None:
    factor = reductions.factor()
    for transfer in transfers:
        if transfer.call.dtype not in ("f16", "bf16", "f32", "f64"):
            raise TypeError("PreMulSum Data type must be half, float, bfloat16 or double")
        transfer.puts = [put._replace(factor=factor) for put in transfer.puts]


def _require_on_gpu(tensors: list[Tensor]) -> None:
    _require(all(memory.device_of(it) is not None for it in tensors), "Tensors must be CUDA and dense")


def _kernel(name: str, op: Any) -> Callable[..., Any]:
    schema = op._schema
    # PyTorch 2.8 cannot hand out a kernel.
    original = torch.library.get_kernel(op, "CPU") if hasattr(torch.library, "get_kernel") else None

    def on_fake_group(*args: Any) -> Any:
        """It reaches no other rank, and fills some outputs with copies of the inputs."""
        if original is None:
            link.unsupported("a call on a group of the `fake` backend, with this PyTorch")
        with operators.Operators():  # type: ignore[no-untyped-call]
            return original.call_boxed(torch.DispatchKeySet(torch.DispatchKey.CPU), *args)

    def kernel(*args: Any) -> Any:
        # Trailing arguments that have their defaults are left out.
        given = {argument.name: value for argument, value in zip(schema.arguments, args, strict=False)}
        is_async, pg = given.get("async_op", True), dist.ProcessGroup.unbox(given["process_group"])
        with unobserved():
            tensors = list(memory.tensors_in(args[:2]))
            device = memory.first_device(tensors)
        if tensors and "barrier" not in name:
            channel = backends.backend_for(pg, "cpu" if device is None else "cuda").channel
        else:
            channel = backends.channel(pg, device is not None or not tensors)
        if channel.is_fake:
            return on_fake_group(*args)
        with unobserved():
            if any(tensor.is_sparse for tensor in tensors):
                link.unsupported("a collective of sparse tensors")
            if name == "barrier":
                work = barrier(channel, is_async, given["device_ids"])
            else:
                if channel.is_nccl:
                    _require_on_gpu(tensors)
                    _require_nccl_dtypes(tensors)
                transfers = _transfers(name, channel, args, given)
                if "reduce_op" in given and reductions.name_of(given["reduce_op"]) == "premul_sum":
                    _premultiply(transfers)
                work = channel.launch(transfers, is_async, device)
        return (args[0], work.boxed()) if len(schema.returns) == 2 else work.boxed()

    return kernel


def install() -> None:
    global _library
    _library = torch.library.Library("c10d", "IMPL")
    for full_name in torch._C._dispatch_get_all_op_names():
        space, _, name = full_name.partition("::")
        if space == "c10d" and name != "check_for_nan":
            kernel = _kernel(name, getattr(torch.ops.c10d, name).default)
            for key in ("CPU", "SparseCPU"):
                _library.impl(name, kernel, key, allow_override=True)

    def group_barrier(group: Any, opts: Any = None, timeout: object = None) -> Any:
        # PyTorch's own would make a tensor on the GPU to choose the backend.
        is_on_gpu = getattr(opts, "device", None) != torch.device("cpu")
        return barrier(
            backends.channel(group, is_on_gpu),
            getattr(opts, "asyncOp", True),
            getattr(opts, "device_ids", []),
        )

    def monitored_barrier(group: Any, *_: object, **__: object) -> None:
        barrier(backends.channel(group, False), False, []).wait()

    replace(dist.ProcessGroup, "barrier", group_barrier)
    replace(dist.ProcessGroup, "monitored_barrier", monitored_barrier)
