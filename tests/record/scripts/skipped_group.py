# run: 4 => hangs
# run: 4 eager => invalid mismatch
import torch.distributed as dist
from job import full, rank

if rank < 2:
    pair = dist.new_group([0, 1])  # here
everyone = dist.new_group([0, 1, 2, 3])
x = full(1)
dist.all_reduce(x, group=everyone)
print(x.tolist())
