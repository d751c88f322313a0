"""Configurations for `python -m torchtitan.train --module titan --config NAME`.

They are torchtitan's debug models, with two layers, short sequences and few steps. FSDP takes the ranks that
the other kind of parallelism leaves.
"""

import os

from torchtitan.models.deepseek_v3.config_registry import deepseek_v3_debugmodel
from torchtitan.models.llama3.config_registry import llama3_debugmodel
from torchtitan.trainer import Trainer


def _small(config: Trainer.Config) -> Trainer.Config:
    config.hf_assets_path = "assets/tokenizer"
    config.dataloader.dataset, config.dataloader.dataset_path = "c4_test", "assets/text"
    config.training.steps, config.training.seq_len, config.training.local_batch_size = 2, 128, 1
    config.model_spec.model.layers = config.model_spec.model.layers[:2]
    return config


def llama() -> Trainer.Config:
    return _small(llama3_debugmodel())


def tensor() -> Trainer.Config:
    config = llama()
    config.parallelism.tensor_parallel_degree = 2
    return config


def checkpoint() -> Trainer.Config:
    config = llama()
    config.training.steps = 3
    config.checkpoint.enable, config.checkpoint.interval, config.checkpoint.async_mode = True, 1, "async"
    return config


def pipeline() -> Trainer.Config:
    config = llama()
    config.parallelism.pipeline_parallel_degree, config.parallelism.pipeline_parallel_schedule = 2, "1F1B"
    config.training.local_batch_size, config.training.disable_cuda_graphs = 2, True
    return config


def context() -> Trainer.Config:
    config = llama()
    config.parallelism.context_parallel_degree, config.training.seq_len = 2, 512
    return config


def experts() -> Trainer.Config:
    config = _small(deepseek_v3_debugmodel())
    config.parallelism.expert_parallel_degree, config.training.disable_cuda_graphs = 2, True
    return config


def bug() -> Trainer.Config:
    """Only the first rank's log is read, so the others log less often."""
    config = llama()
    config.training.steps = 3
    config.metrics.log_freq = 1 if os.environ["RANK"] == "0" else 100
    return config
