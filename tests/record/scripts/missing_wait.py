# run: 2 read => invalid race; finishes
# run: 2 item => invalid race; finishes
# run: 2 write => invalid race; finishes
# run: 2 list => invalid race; finishes
# run: 2 stream => invalid race; finishes
import sys

import torch
import torch.distributed as dist
from job import full, rank

x = full(1)
match sys.argv[1]:
    case "read":
        work = dist.all_reduce(x, async_op=True)
        y = x * 2  # here: read
    case "item":
        work = dist.all_reduce(x, async_op=True)
        print(x.tolist())  # here: item
    case "write":
        work = dist.isend(x, 1) if rank == 0 else dist.irecv(full(0), 0)
        x[1:].zero_()  # here: write
    case "list":
        parts = [full(0), full(0)]
        work = dist.all_gather(parts, x, async_op=True)
        y = torch.cat(parts)  # here: list
    case "stream":
        dist.barrier()
        with torch.cuda.stream(torch.cuda.Stream()):
            x += 1  # here: stream
        work = dist.all_reduce(x, async_op=True)
work.wait()
