"""Megatron-Core's GPT with tensor and pipeline parallelism, on four ranks: `megatron_gpt.py [bug]`."""

import functools
import itertools
import os
import sys

import torch
import torch.distributed as dist
from megatron.core import parallel_state
from megatron.core.distributed import (
    DistributedDataParallel,
    DistributedDataParallelConfig,
    finalize_model_grads,
)
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.models.gpt.gpt_model import GPTModel
from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
from megatron.core.pipeline_parallel.schedules import get_forward_backward_func
from megatron.core.tensor_parallel.random import model_parallel_cuda_manual_seed
from megatron.core.transformer.transformer_config import TransformerConfig

LENGTH, VOCABULARY = 16, 64

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
parallel_state.initialize_model_parallel(tensor_model_parallel_size=2, pipeline_model_parallel_size=2)
model_parallel_cuda_manual_seed(0)
config = TransformerConfig(
    num_layers=2,
    hidden_size=16,
    num_attention_heads=4,
    tensor_model_parallel_size=2,
    pipeline_model_parallel_size=2,
    pipeline_dtype=torch.float32,
    finalize_model_grads_func=finalize_model_grads,
)
gpt = GPTModel(
    config,
    get_gpt_layer_local_spec(),
    vocab_size=VOCABULARY,
    max_sequence_length=LENGTH,
    pre_process=parallel_state.is_pipeline_first_stage(),
    post_process=parallel_state.is_pipeline_last_stage(),
    share_embeddings_and_output_weights=True,
).cuda()
model = DistributedDataParallel(config, DistributedDataParallelConfig(), gpt)
optimizer = get_megatron_optimizer(OptimizerConfig(lr=0.01), [model])


def mean_loss(losses):
    loss = losses.float().mean()
    logged = loss.detach().clone()
    # Only the last stage has a loss.
    dist.all_reduce(logged, group=None if "bug" in sys.argv else parallel_state.get_data_parallel_group())
    return loss, {"loss": logged}


def forward_step(batches, model):
    tokens = next(batches).cuda()
    return model(tokens, torch.arange(LENGTH, device="cuda")[None], None, labels=tokens), mean_loss


run = functools.partial(
    get_forward_backward_func(), seq_length=LENGTH, micro_batch_size=1, forward_only=False
)
batches = itertools.repeat(torch.arange(LENGTH)[None])
for _ in range(2):
    model.zero_grad_buffer()
    optimizer.zero_grad()
    run(forward_step_func=forward_step, data_iterator=batches, model=model, num_microbatches=3)
    optimizer.step()
dist.barrier()
dist.destroy_process_group()
