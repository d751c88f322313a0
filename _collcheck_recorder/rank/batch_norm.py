"""CPU kernels for the operators of `SyncBatchNorm`, which PyTorch has for GPUs alone."""

from typing import Any

import torch
from torch import Tensor

_library: Any = None


def _by_channel(tensor: Tensor) -> Tensor:
    return tensor.transpose(0, 1).flatten(1).to(torch.promote_types(tensor.dtype, torch.float32))


def _spread(values: Tensor, like: Tensor) -> Tensor:
    return values.view(1, -1, *[1] * (like.dim() - 2))


def batch_norm_stats(x: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(_by_channel(x), 1, correction=0)
    return mean, (variance + eps).rsqrt()


def batch_norm_gather_stats_with_counts(
    x: Tensor,
    means: Tensor,
    invstds: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    momentum: float,
    eps: float,
    counts: Tensor,
) -> tuple[Tensor, Tensor]:
    total = counts.sum()
    shares = (counts / total).view(-1, 1).to(means.dtype)
    mean = (shares * means).sum(0)
    variance = (shares * (invstds.pow(-2) - eps + (means - mean).square())).sum(0)
    for running, value in ((running_mean, mean), (running_var, variance * total / (total - 1))):
        if running is not None:
            running.lerp_(value.to(running.dtype), momentum)
    return mean, (variance + eps).rsqrt()


def batch_norm_elemt(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, mean: Tensor, invstd: Tensor, eps: float
) -> Tensor:
    result = (x - _spread(mean, x)) * _spread(invstd if weight is None else invstd * weight, x)
    return (result if bias is None else result + _spread(bias, x)).to(x.dtype)


def batch_norm_backward_reduce(
    grad: Tensor, x: Tensor, mean: Tensor, invstd: Tensor, weight: Tensor | None, *_: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    total, centred = _by_channel(grad).sum(1), _by_channel(grad * (x - _spread(mean, x))).sum(1)
    dtype = total.dtype if weight is None else weight.dtype
    return total, centred, (centred * invstd).to(dtype), total.to(dtype, copy=True)


def batch_norm_backward_elemt(
    grad: Tensor,
    x: Tensor,
    mean: Tensor,
    invstd: Tensor,
    weight: Tensor | None,
    total: Tensor,
    centred: Tensor,
    counts: Tensor,
) -> Tensor:
    count = counts.sum()
    along = (x - _spread(mean, x)) * _spread(invstd.square() * centred / count, x)
    scale = _spread(invstd if weight is None else invstd * weight, x)
    return ((grad - _spread(total / count, x) - along) * scale).to(x.dtype)


def install() -> None:
    global _library
    _library = torch.library.Library("aten", "IMPL")
    for name, kernel in list(globals().items()):
        if name.startswith("batch_norm_") and not torch._C._dispatch_has_kernel_for_dispatch_key(
            f"aten::{name}", "CPU"
        ):
            _library.impl(name, kernel, "CPU")
