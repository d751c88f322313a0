# run: 4 => invalid misuse; torch 2.8 2.13 2.14
"""Each half makes only its own group, so both are group 1 and publish their NCCL ids under one key."""

import torch.distributed as dist
from job import full, rank

dist.all_reduce(full(1), group=dist.new_group([0, 1] if rank < 2 else [2, 3]))  # here
