# run: 2 => may-hang deadlock; finishes
# run: 2 eager => may-hang deadlock; finishes
# run: 2 gloo => hangs deadlock
# run: 2 receive => hangs deadlock
import sys

import torch.distributed as dist
from job import full, rank

theirs, group = full(-1), dist.new_group(backend="gloo") if "gloo" in sys.argv else None
if "receive" in sys.argv:
    dist.recv(theirs, 1 - rank, group)
dist.send(full(rank), 1 - rank, group)  # here
if "receive" not in sys.argv:
    dist.recv(theirs, 1 - rank, group)
assert theirs[0] == 1 - rank
