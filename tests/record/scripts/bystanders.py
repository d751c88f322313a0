# run: 4 eager => hangs deadlock
"""Ranks 2 and 3 wait for a call that ranks 0 and 1 never get to. That is no fault of its own."""

from concurrent.futures import ThreadPoolExecutor

import torch.distributed as dist
from job import full, rank

pair = dist.new_group([0, 1])
# Its worker is idle from then on, and cannot end the hang.
pool = ThreadPoolExecutor(1)
x = pool.submit(full, 1).result()
if rank < 2:
    dist.recv(x, 1 - rank, pair)  # here
    dist.send(x, 1 - rank, pair)
    print(x.tolist())
dist.all_reduce(x)
print(x.tolist())
