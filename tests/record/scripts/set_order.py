# run: 2 => invalid mismatch
# run: 2 sorted => safe
"""Metrics are reduced in the order of a set of strings, which each rank's hash seed decides."""

import sys

import torch.distributed as dist
from job import full

metrics = {name: full(1, k + 1) for k, name in enumerate(["loss", "acc", "f1", "lr", "norm", "tokens"])}
for name in sorted(metrics) if "sorted" in sys.argv else set(metrics):
    dist.all_reduce(metrics[name])  # here
