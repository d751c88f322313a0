# run: 2 => may-hang deadlock; finishes
# run: 2 eager => may-hang deadlock; finishes
# run: 2 receive => hangs deadlock
import sys

import torch.distributed as dist
from job import full, rank

theirs = full(-1)
if "receive" in sys.argv:
    dist.recv(theirs, 1 - rank)
dist.send(full(rank), 1 - rank)  # here
if "receive" not in sys.argv:
    dist.recv(theirs, 1 - rank)
assert theirs[0] == 1 - rank
