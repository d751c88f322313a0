# run: 4 eager => hangs deadlock
"""Ranks 2 and 3 wait for a call that ranks 0 and 1 never get to. That is no fault of its own."""

import torch.distributed as dist
from job import full, rank

pair = dist.new_group([0, 1])
x = full(1)
if rank < 2:
    dist.recv(x, 1 - rank, pair)  # here
    dist.send(x, 1 - rank, pair)
    print(x.tolist())
dist.all_reduce(x)
print(x.tolist())
