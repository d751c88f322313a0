"""Stand-ins for PyTorch's fused attention kernels. They leave dropout out of the values.

Context parallelism calls these kernels on pieces of the keys, and merges the results by their `logsumexp`.
"""

import math
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from ..patch import Function, after_import, constant, native, wrap
from . import stand_ins

_aten = torch.ops.aten
# The efficient kernel pads its `logsumexp` to a multiple of this.
_ALIGNMENT = 32


def choosing_as_a_gpu(*args: Any, **kwargs: Any) -> Any:
    """`scaled_dot_product_attention`. A subclass such as DTensor has its rules for a GPU's kernels alone."""
    names = "query", "key", "value", "attn_mask", "dropout_p", "is_causal"
    given = {**dict(zip(names, args, strict=False)), **kwargs}
    tensors, mask = [given[name] for name in names[:3]], given.get("attn_mask")
    query, cuda = tensors[0], torch.backends.cuda
    is_wrapper = hasattr(query, "__tensor_flatten__") and not query.is_nested
    if is_wrapper and query.is_cuda and query.dim() == 4 and mask is None:
        if torch.is_autocast_enabled("cpu"):
            tensors = [tensor.to(torch.get_autocast_dtype("cpu")) for tensor in tensors]
        is_half = tensors[0].dtype in (torch.float16, torch.bfloat16)
        settings, scale = (given.get("dropout_p", 0.0), given.get("is_causal", False)), given.get("scale")
        if is_half and cuda.flash_sdp_enabled():
            return _aten._scaled_dot_product_flash_attention(*tensors, *settings, scale=scale)[0]
        if is_half and cuda.cudnn_sdp_enabled():
            return _aten._scaled_dot_product_cudnn_attention(*tensors, None, True, *settings, scale=scale)[0]
        if query.dtype != torch.float64 and cuda.mem_efficient_sdp_enabled() and not given.get("enable_gqa"):
            return _aten._scaled_dot_product_efficient_attention(
                *tensors, None, True, *settings, scale=scale
            )[0]
    return native._nn.scaled_dot_product_attention(*args, **kwargs)


class _Attention:
    """Of tensors that are [batch, head, position, feature]."""

    def __init__(self, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> None:
        self._given, self._repeats = (query, key, value), query.size(1) // key.size(1)
        self._query = query.float()
        self._key, self._value = (it.float().repeat_interleave(self._repeats, 1) for it in (key, value))
        self._scale = query.size(-1) ** -0.5 if scale is None else scale
        self._scores = self._query @ self._key.mT * self._scale

    def masked(self, is_causal: bool, bias: Tensor | None = None) -> "_Attention":
        if bias is not None:
            self._scores = self._scores + bias
        if is_causal:
            self.only(self._scores.new_ones(self._scores.shape[-2:], dtype=torch.bool).tril())
        return self

    def only(self, is_seen: Tensor) -> "_Attention":
        self._scores = self._scores.masked_fill(~is_seen, -math.inf)
        return self

    def _weights(self, logsumexp: Tensor) -> Tensor:
        # A position that sees no key gets zeros.
        return (self._scores - logsumexp.unsqueeze(-1)).exp().nan_to_num(0.0)

    def forward(self) -> tuple[Tensor, Tensor]:
        query, logsumexp = self._given[0], self._scores.logsumexp(-1)
        result = self._weights(logsumexp) @ self._value
        if result.shape == query.shape:
            return torch.empty_like(query).copy_(result), logsumexp
        return result.to(query.dtype), logsumexp

    def backward(self, grad: Tensor, result: Tensor, logsumexp: Tensor) -> list[Tensor]:
        """For the query, the key, the value and the bias."""
        grad, weights = grad.float(), self._weights(logsumexp)
        scores = weights * (grad @ self._value.mT - (grad * result).sum(-1, keepdim=True))
        key, value = scores.mT @ self._query * self._scale, weights.mT @ grad
        grads = [scores @ self._key * self._scale]
        grads += [it.unflatten(1, (-1, self._repeats)).sum(2) for it in (key, value)]
        return [*(torch.empty_like(a).copy_(b) for a, b in zip(self._given, grads, strict=True)), scores]


def _unused(like: Tensor, *shape: int) -> Tensor:
    return like.new_zeros(shape, dtype=torch.int64)


def _flash(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    p: float = 0.0,
    is_causal: bool = False,
    _: bool = False,
    *,
    scale: Any = None,
) -> tuple[Any, ...]:
    results = _Attention(q, k, v, scale).masked(is_causal).forward()
    return *results, None, None, q.size(2), k.size(2), _unused(q, 2), _unused(q), q.new_empty(0)


def _flash_backward(grad: Tensor, q: Tensor, k: Tensor, v: Tensor, *saved: Any, scale: Any = None) -> Any:
    result, logsumexp, *_, is_causal, _, _ = saved
    return tuple(_Attention(q, k, v, scale).masked(is_causal).backward(grad, result, logsumexp)[:3])


def _efficient(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Any,
    _: bool,
    p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: Any = None,
) -> tuple[Any, ...]:
    result, logsumexp = _Attention(q, k, v, scale).masked(is_causal, bias).forward()
    padded = torch.nn.functional.pad(logsumexp, (0, -q.size(2) % _ALIGNMENT))
    return result, padded, _unused(q), _unused(q)


def _efficient_backward(grad: Tensor, q: Tensor, k: Tensor, v: Tensor, *saved: Any, scale: Any = None) -> Any:
    bias, result, logsumexp, _, _, _, is_wanted, is_causal = (*saved, False)[:8]
    attention = _Attention(q, k, v, scale).masked(is_causal, bias)
    *grads, of_bias = attention.backward(grad, result, logsumexp[..., : q.size(2)])
    return *grads, of_bias.sum_to_size(bias.shape).to(bias.dtype) if is_wanted[3] else None


def _cudnn(q: Tensor, k: Tensor, v: Tensor, bias: Any, _: bool, *settings: Any, scale: Any = None) -> Any:
    is_causal = len(settings) > 1 and settings[1]
    result, logsumexp = _Attention(q, k, v, scale).masked(is_causal, bias).forward()
    sizes = q.size(2), k.size(2)
    return result, logsumexp.unsqueeze(-1), None, None, *sizes, _unused(q), _unused(q), None


def _cudnn_backward(grad: Tensor, q: Tensor, k: Tensor, v: Tensor, *saved: Any, scale: Any = None) -> Any:
    result, logsumexp, _, _, bias, *_, is_causal = saved
    attention = _Attention(q, k, v, scale).masked(is_causal, bias)
    return tuple(attention.backward(grad, result, logsumexp.reshape(q.shape[:3]))[:3])


def _unpacked(tensor: Tensor) -> Tensor:
    """From [position, head, feature], in which sequences lie end to end."""
    return tensor.transpose(0, 1).unsqueeze(0)


def _packed(name: str, tensors: Any, starts: Any, is_causal: bool, options: dict[str, Any]) -> _Attention:
    if starts[0] is None or any(
        options.get(it) is not None for it in ("seqused_k", "alibi_slopes", "block_table")
    ):
        stand_ins.missing(name, "whose stand-in in the package lacks these options")
    sequences, to_end = [], []
    for tensor, each in zip(tensors[:2], starts, strict=True):
        positions = torch.arange(len(tensor), device=tensor.device)
        sequences.append(torch.bucketize(positions, each[1:-1].long(), right=True))
        to_end.append(each[1:].index_select(0, sequences[-1]) - positions)
    is_seen, ahead = sequences[0].unsqueeze(1) == sequences[1], to_end[0].unsqueeze(1) - to_end[1]
    left, right = options.get("window_size_left"), 0 if is_causal else options.get("window_size_right")
    for limit, distance in ((left, -ahead), (right, ahead)):
        if limit is not None and limit >= 0:
            is_seen = is_seen & (distance <= limit)
    query, key, value = map(_unpacked, tensors)
    return _Attention(query, key, value, options.get("scale")).only(is_seen)


def _varlen(*args: Any, **options: Any) -> Any:
    attention = _packed("aten::_flash_attention_forward", args[:3], args[3:5], args[8], options)
    (result, logsumexp), query = attention.forward(), args[0]
    return result[0].transpose(0, 1), logsumexp[0], _unused(query, 2), _unused(query), query.new_empty(0)


def _varlen_backward(grad: Tensor, *args: Any, **options: Any) -> Any:
    attention = _packed("aten::_flash_attention_backward", args[:3], args[5:7], args[10], options)
    grads = attention.backward(_unpacked(grad), _unpacked(args[3]), args[4].unsqueeze(0))
    return tuple(each[0].transpose(0, 1) for each in grads[:3])


def _ignore_other_versions(registry: Any) -> None:
    """FlashAttention 3 and 4 replace kernels that have stand-ins here, so they need not be installed."""

    @wrap(registry, "activate_flash_attention_impl")
    def _(old: Function, impl: str) -> None:
        if impl in ("FA3", "FA4"):
            registry._FLASH_ATTENTION_IMPLS[impl] = constant(SimpleNamespace(remove=constant()))
        old(impl)


def install() -> None:
    after_import("torch.nn.attention._registry", _ignore_other_versions)
    kernels: dict[str, Any] = {
        "_scaled_dot_product_flash_attention": _flash,
        "_scaled_dot_product_flash_attention_backward": _flash_backward,
        "_scaled_dot_product_efficient_attention": _efficient,
        "_scaled_dot_product_efficient_attention_backward": _efficient_backward,
        "_scaled_dot_product_cudnn_attention": _cudnn,
        "_scaled_dot_product_cudnn_attention_backward": _cudnn_backward,
        "_flash_attention_forward": _varlen,
        "_flash_attention_backward": _varlen_backward,
    }
    for name, kernel in kernels.items():
        stand_ins.provide(f"aten::{name}", kernel)
