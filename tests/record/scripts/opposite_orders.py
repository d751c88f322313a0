# run: 2 => hangs deadlock
# run: 2 eager => hangs deadlock
# run: 2 eager streams => may-hang deadlock; finishes
import sys

import torch
import torch.distributed as dist
from job import full, rank

groups = [dist.new_group(group_desc=desc) for desc in ("tensor parallel", "data parallel")]
tensors = [full(1), full(2)]
torch.cuda.synchronize()
for k in (0, 1) if rank == 0 else (1, 0):
    with torch.cuda.stream(torch.cuda.Stream() if "streams" in sys.argv else None):
        dist.all_reduce(tensors[k], group=groups[k])  # here
        # This runs before its data can have come, and must still give the right values.
        tensors[k] = (tensors[k] + 1).mul_(2)
torch.cuda.synchronize()
assert [tensor[0].item() for tensor in tensors] == [6, 10]
