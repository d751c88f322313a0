# run: 2 read item write list stream elements early query => invalid race; finishes
# run: 2 gloo long_ago indexed columns factor wrapped looked idle => invalid race; finishes
import sys

import torch
import torch.distributed as dist
from job import full, mlp, rank

for case in sys.argv[1:]:
    x = full(1)
    match case:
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
        case "elements":
            work = dist.all_reduce(x, async_op=True)
            y = torch.tensor([x[0], 1.0])  # here: elements
        case "early":
            x = full(1, 32)
            dist.barrier()
            with torch.cuda.stream(torch.cuda.Stream()):
                x[0] += 1  # here: early
            for element in x[1:]:
                element += 1
            work = dist.all_reduce(x, async_op=True)
        case "query":
            dist.barrier()
            with torch.cuda.stream(side := torch.cuda.Stream()):
                work = dist.all_reduce(x, async_op=True)
                work.wait()
            print(side.query())
            y = x * 2  # here: query
        case "looked":
            work = dist.all_reduce(x, async_op=True)
            print(full(1).sum().item(), work.is_completed())
            y = x * 2  # here: looked
        case "idle":
            dist.barrier()
            with torch.cuda.stream(side := torch.cuda.Stream()):
                x += 1  # here: idle
            print(side.query())
            work = dist.all_reduce(x, async_op=True)
        case "gloo":
            side = dist.new_group(backend="gloo")
            work = dist.all_reduce(x, async_op=True)
            dist.broadcast(x, 0, side)  # here: gloo
        case "long_ago":
            x = full(1, 32)
            dist.barrier()
            x[0] += 1  # here: long_ago
            for element in x[1:]:
                element += 1
            with torch.cuda.stream(torch.cuda.Stream()):
                work = dist.all_reduce(x[:1], async_op=True)  # here: long_ago
        case "indexed":
            x, rows = full(1, 400), torch.arange(1, 400, 2, device="cuda")
            work = dist.all_reduce(x[201:202], async_op=True)
            x[rows] = 0  # here: indexed
        case "columns":
            x = full(1, 400).view(100, 4)
            work = dist.all_reduce(x[70, 1:], async_op=True)
            x[:, :2].zero_()  # here: columns
        case "factor":
            scale = full(2, 1)
            work = dist.all_reduce(x, dist._make_nccl_premul_sum(scale), async_op=True)
            scale.zero_()  # here: factor
        case "wrapped":
            model = mlp().cuda()
            dist.barrier()
            with torch.cuda.stream(torch.cuda.Stream()):
                model = torch.nn.parallel.DistributedDataParallel(model)
            y = model.module[0].bias.sum()  # here: wrapped
            work = dist.barrier(async_op=True)
    work.wait()
    torch.cuda.synchronize()
