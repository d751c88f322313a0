# run: 3 => hangs missing-call
# run: 3 barrier => invalid mismatch
# run: 3 eager barrier => invalid mismatch
import sys

import torch.distributed as dist
from job import full, rank

for step in range(3):
    loss = full(1, count=1)
    if rank == 0 and step == 1:
        dist.all_reduce(loss)  # here
        print(loss.item())
    dist.all_reduce(loss)
if "barrier" in sys.argv:
    dist.barrier()
