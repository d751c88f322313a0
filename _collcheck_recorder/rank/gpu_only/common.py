"""Stand-ins that come with the package: optimizers, embedding tables, and products with a wider result."""

import functools
from typing import Any

import torch
from torch import Tensor

from ..patch import Function, constant, native
from . import stand_ins

# For each of DeepSpeed's CPU optimizers, whether its weight decay is AdamW's.
_is_decoupled: dict[int, bool] = {}


def _adam(
    tensors: tuple[Tensor, ...],
    lr: float,
    beta1: float,
    beta2: float,
    eps: float,
    step: int,
    is_decoupled: bool,
    corrects_bias: bool,
    decay: float,
) -> None:
    grad, weight, mean, square = (tensor.detach() for tensor in tensors)
    grad = grad.float() if is_decoupled else grad.float() + decay * weight
    mean.copy_(beta1 * mean + (1 - beta1) * grad)
    square.copy_(beta2 * square + (1 - beta2) * grad * grad)
    first, second = (1 - beta1**step, 1 - beta2**step) if corrects_bias else (1, 1)
    update = mean / first / ((square.float() / second).sqrt() + eps)
    weight.sub_(lr * (update + decay * weight if is_decoupled else update))


def _multi_tensor_adam(chunk: int, skip: Tensor, lists: list[list[Tensor]], *settings: Any) -> None:
    for tensors in zip(*lists, strict=True):
        _adam(tensors, *settings)


def _multi_tensor_lion(
    chunk: int,
    skip: Tensor,
    lists: list[list[Tensor]],
    lr: float,
    beta1: float,
    beta2: float,
    _: int,
    decay: float,
) -> None:
    for grad, weight, mean in zip(*lists, strict=True):
        weight.detach().mul_(1 - lr * decay).sub_(lr * (beta1 * mean + (1 - beta1) * grad).sign())
        mean.copy_(beta2 * mean + (1 - beta2) * grad)


def _create_adam(number: int, *settings: Any) -> None:
    _is_decoupled[number] = settings[5]


def _adam_update(number: int, step: int, *given: Any) -> None:
    lr, beta1, beta2, eps, decay, corrects_bias, weight, grad, mean, square = given
    tensors = grad, weight, mean, square
    _adam(tensors, lr, beta1, beta2, eps, step, _is_decoupled[number], corrects_bias, decay)


def _lookup(name: str, **given: Any) -> Any:
    """FBGEMM has CPU kernels for its tables, and chooses them by the length of these lists."""
    for key, tensors in given.items():
        if key in ("weights", "momentum1", "momentum2", "prev_iter", "row_counter") and tensors:
            on_gpu, managed, placements, offsets, *_ = tensors
            if managed.numel():
                stand_ins.missing(f"fbgemm::{name}", "whose stand-in in the package lacks managed memory")
            given[key] = [on_gpu, placements, offsets]
    with native.DisableTorchFunction():
        return getattr(torch.ops.fbgemm, name)(**given)


def _widened(product: Function, *args: Any, out: Tensor | None = None, **factors: Any) -> Tensor:
    *tensors, dtype = args
    result: Tensor = product(*(tensor.to(dtype) for tensor in tensors), **factors)
    return result if out is None else out.resize_(result.shape).copy_(result)


def install() -> None:
    # DeepSpeed builds these modules. PyTorch's fused optimizers have CPU kernels of their own.
    for name, function in {
        "fused_adam.multi_tensor_adam": _multi_tensor_adam,
        "fused_lion.multi_tensor_lion": _multi_tensor_lion,
        "cpu_adam.create_adam": _create_adam,
        "cpu_adam.adam_update": _adam_update,
        "cpu_adam.destroy_adam": constant(),
        "cpu_adam.adam_copy_supported": constant(False),
        "cpu_adam.adam_grad_scale_supported": constant(False),
    }.items():
        stand_ins.provide(name, function)  # type: ignore[arg-type]
    for optimizer in ("sgd", "adagrad", "rowwise_adagrad"):
        name = f"split_embedding_codegen_lookup_{optimizer}_function_pt2"
        stand_ins.provide(f"fbgemm::{name}", functools.partial(_lookup, name))
    for name in ("mm", "bmm", "addmm", "baddbmm"):
        for overload in ("dtype", "dtype_out"):
            stand_ins.provide(f"aten::{name}.{overload}", functools.partial(_widened, getattr(torch, name)))
