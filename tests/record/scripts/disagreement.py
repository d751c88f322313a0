# run: 3 dtype => invalid mismatch
# run: 3 root => invalid mismatch
# run: 3 operator => invalid mismatch
# run: 3 split => invalid mismatch
# run: 2 model => invalid mismatch
# run: 2 tags => invalid mismatch
# run: 2 gloo => invalid mismatch
import sys

import torch
import torch.distributed as dist
from job import device, full, mlp, rank, size

odd = rank == 1
match sys.argv[1]:
    case "dtype":
        x = full(1, dtype=torch.float16 if odd else torch.float32)
        dist.all_reduce(x)  # here: dtype
    case "root":
        x = full(1)
        dist.broadcast(x, 1 if odd else 0)  # here: root
    case "operator":
        x = full(1)
        dist.all_reduce(x, dist.ReduceOp.MAX if odd else dist.ReduceOp.SUM)  # here: operator
    case "split":
        x, splits = full(0, 2 * size), [1, 2, 3] if odd else [2, 2, 2]
        dist.all_to_all_single(x, full(1, 2 * size), [2, 2, 2], splits)  # here: split
    case "model":
        x, model = full(0), mlp().to(device, torch.half if odd else torch.float)
        torch.nn.parallel.DistributedDataParallel(model)  # here: model
    case "tags":
        x = full(0)
        for tag in (2, 1) if odd else (1, 2):
            (dist.recv if odd else dist.send)(x, 1 - rank, tag=tag)  # here: tags
    case "gloo":
        x = torch.ones(2 + odd)
        dist.all_reduce(x, group=dist.new_group(backend="gloo"))  # here: gloo
print(x.tolist())
