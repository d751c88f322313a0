"""CUDA's autocast, which decides the dtypes that are sent.

PyTorch applies it only to a real GPU's tensors. So the CPU's autocast is turned on in its place, and is given
CUDA's rule for each operator on which the two differ (`autocast_mode.h`).
"""

import functools
import warnings
from typing import Any

import torch
from torch._subclasses.fake_tensor import is_fake

from . import memory
from .patch import Function, native, replace, wrap

_LOWER = """_convolution convolution addmv addr einsum mv chain_matmul linalg_multi_dot lstm_cell gru_cell
    rnn_tanh_cell rnn_relu_cell _thnn_fused_lstm_cell _thnn_fused_gru_cell _scaled_dot_product_flash_attention
    cudnn_convolution cudnn_convolution_transpose"""
_WIDEST = "addcdiv addcmul atan2 bilinear cross dot vdot grid_sampler index_put tensordot scatter_add"
# These compute in `float32` unless the call names a dtype. CUDA's other operators do so in any case.
_UNLESS_NAMED = "prod softmax log_softmax cumprod cumsum linalg_vector_norm linalg_matrix_norm sum"
# The CPU's rule is kept for this one, since it stands for cuDNN's RNN.
_KEPT = "mkldnn_rnn_layer"

_KEY = native.DispatchKey.AutocastCPU


def _is_eligible(value: object) -> bool:
    # Dynamo's fake tensors stand for a GPU's.
    if not isinstance(value, torch.Tensor) or not (is_fake(value) or memory.device_of(value) is not None):
        return False
    return value.is_floating_point() and value.dtype != torch.float64


def _has_float32(args: object) -> bool:
    return any(each.dtype == torch.float32 for each in memory.tensors_in(args) if _is_eligible(each))


def _cast(value: Any, dtype: torch.dtype) -> Any:
    if isinstance(value, list | tuple):
        return [_cast(each, dtype) for each in value]
    return native.TensorBase.to(value, dtype) if _is_eligible(value) else value


def _kernel(op: Any, name: str, *args: Any, **kwargs: Any) -> Any:
    dtype = torch.float32
    with native._ExcludeDispatchKeyGuard(native.DispatchKeySet(_KEY)):
        if name in _UNLESS_NAMED.split():
            if any(isinstance(each, torch.dtype) for each in (*args, *kwargs.values())):
                return op(*args, **kwargs)
        elif name in _LOWER.split() or (name in _WIDEST.split() and not _has_float32(args)):
            dtype = torch.get_autocast_dtype("cpu")
        return op(*_cast(args, dtype), **{key: _cast(each, dtype) for key, each in kwargs.items()})


@functools.cache
def _cuda_rules() -> Any:
    """It runs at the first use of autocast. The library must stay alive."""
    library, has = torch.library.Library("aten", "IMPL"), native._dispatch_has_kernel_for_dispatch_key
    with warnings.catch_warnings():
        # PyTorch warns of each kernel that is replaced.
        warnings.simplefilter("ignore")
        for full_name in native._dispatch_get_all_op_names():
            space, _, overloaded = full_name.partition("::")
            name, _, overload = overloaded.partition(".")
            on_gpu, on_cpu = has(full_name, "AutocastCUDA"), has(full_name, "AutocastCPU")
            if space != "aten" or name == _KEPT:
                continue
            if on_gpu and (not on_cpu or name in _WIDEST.split()):
                op = getattr(getattr(torch.ops.aten, name), overload or "default")
                library.impl(overloaded, functools.partial(_kernel, op, name), "AutocastCPU")
            elif on_cpu and not on_gpu:
                library.impl(overloaded, torch.library.fallthrough_kernel, "AutocastCPU")
    return library


def install() -> None:
    torch.set_autocast_dtype("cpu", torch.float16)

    @wrap(torch.autocast, "__init__")
    def _(old: Function, self: object, device_type: str, *args: Any, **kwargs: Any) -> None:
        if is_cuda := device_type.startswith("cuda"):
            _cuda_rules()
        old(self, "cpu" if is_cuda else device_type, *args, **kwargs)

    for name in ("is_autocast_enabled", "get_autocast_dtype"):

        @wrap(torch, name)
        def _(old: Function, device_type: str = "cuda") -> Any:
            return old("cpu" if device_type == "cuda" else device_type)

    for name in ("set_autocast_enabled", "set_autocast_dtype"):

        @wrap(torch, name)
        def _(old: Function, *args: Any) -> None:
            if is_cuda := len(args) == 1 or args[0] == "cuda":
                _cuda_rules()
            old("cpu" if is_cuda else args[0], args[-1])

    replace(torch, "get_autocast_gpu_dtype", lambda: torch.get_autocast_dtype("cpu"))
