"""`flex_attention` with `--shapes-only`, where its traces and its plain form would cost a rank too much.

Neither it nor `create_block_mask` communicates, so a trace shows nothing unless Dynamo has collectives on.
"""

import functools
import importlib
import math
from typing import Any

import torch
from torch.nn.attention import flex_attention as flex

from . import compiler, contents, inductor, memory
from .gpu_only import stand_ins
from .patch import Function, native, unobserved, wrap

# With more scores than this, the plain form cannot be recorded in full either.
_MOST_SCORES = 1 << 28


def _traced_if_needed(plain: Function, traced: Function) -> Function:
    @functools.wraps(traced)
    def run(*args: Any, **kwargs: Any) -> Any:
        # Only Dynamo finds the tensors in a `score_mod` that need gradients.
        has_scores = plain is flex.flex_attention and (kwargs.get("score_mod") or any(args[3:4]))
        if torch.compiler.is_dynamo_compiling() or has_scores or compiler._has_collectives():
            return traced(*args, **kwargs)
        with stand_ins.one_kernel():
            return plain(*args, **kwargs)

    return run


def _shorten(operator: Any, empty_results: Function) -> None:
    """Its arguments start with the query and the key, and end with the block mask and four others."""
    plain = operator.py_kernels[native.DispatchKey.CompositeExplicitAutograd]

    def kernel(*args: Any) -> Any:
        (query, key), (block_mask, _, _, score_buffers, mask_buffers) = args[:2], args[-5:]
        if math.prod(query.shape[:-1]) * key.size(-2) <= _MOST_SCORES or score_buffers:
            return plain(*args)
        # A few operators that read and write what the kernel does.
        index = query.new_zeros(1, dtype=torch.int32)
        block_mask[-1](index, index, index, index, *mask_buffers)
        total = torch.stack([tensor.amax() for tensor in memory.tensors_in(args[:-5])]).amax()
        with unobserved():
            contents.drop(total)
        results = empty_results(*args)
        for tensor in memory.tensors_in(results):
            tensor.copy_(total)
        return results

    operator.py_kernels[native.DispatchKey.CompositeExplicitAutograd] = kernel


def install() -> None:
    """After `compiler`. Before PyTorch 2.13, nothing is traced in any case."""
    if torch.__version__ < "2.13":
        return
    flex._WARNINGS_SHOWN.add("flex_attention_performance")
    kernels = importlib.import_module("torch._higher_order_ops.flex_attention")
    _shorten(kernels.flex_attention, kernels.flex_attention_fake_impl)
    _shorten(kernels.flex_attention_backward, kernels.flex_attention_backward_fake_tensor_mode)
    graphs: dict[torch.dtype, Any] = {}

    @wrap(torch, "compile")
    def _(old: Function, model: Any = None, **kwargs: Any) -> Any:
        traced = old(model, **kwargs)
        is_flex = model is flex.flex_attention or model is flex.create_block_mask
        if is_flex and not compiler._options(kwargs).get(inductor.CUDA_GRAPHS):
            return _traced_if_needed(model, traced)
        return traced

    @wrap(kernels, "create_fw_bw_graph")
    def _(old: Function, score_mod: Function, indices: Any, buffers: Any) -> Any:
        if score_mod is not flex._identity:
            return old(score_mod, indices, buffers)
        if (dtype := indices[0].dtype) not in graphs:
            graphs[dtype] = old(score_mod, indices, buffers)
        return graphs[dtype]
