# run: 3 dtype root operator split => invalid mismatch
# run: 2 tags gloo => invalid mismatch
# run: 2 model => invalid mismatch
"""Each case has a group of its own, and so a finding of its own."""

import sys

import torch
import torch.distributed as dist
from job import device, full, mlp, rank, size

odd = rank == 1
for case in sys.argv[1:]:
    group = dist.new_group(backend="gloo" if case == "gloo" else None)
    match case:
        case "dtype":
            x = full(1, dtype=torch.float16 if odd else torch.float32)
            dist.all_reduce(x, group=group)  # here: dtype
        case "root":
            x = full(1)
            dist.broadcast(x, 1 if odd else 0, group)  # here: root
        case "operator":
            x = full(1)
            dist.all_reduce(x, dist.ReduceOp.MAX if odd else dist.ReduceOp.SUM, group)  # here: operator
        case "split":
            x, splits = full(0, 2 * size), [1, 2, 3] if odd else [2, 2, 2]
            dist.all_to_all_single(x, full(1, 2 * size), [2, 2, 2], splits, group)  # here: split
        case "model":
            x, model = full(0), mlp().to(device, torch.half if odd else torch.float)
            torch.nn.parallel.DistributedDataParallel(model)  # here: model
        case "tags":
            x = full(0)
            for tag in (2, 1) if odd else (1, 2):
                (dist.recv if odd else dist.send)(x, 1 - rank, group, tag)  # here: tags
        case "gloo":
            x = torch.ones(2 + odd)
            dist.all_reduce(x, group=group)  # here: gloo
print(x.tolist())
