# run: 3 => safe
# run: 4 eager => safe
"""Every kind of call, with its result checked."""

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as funcol
from job import device, full, rank, size

everyone, total = range(size), sum(range(size))
after, before = (rank + 1) % size, (rank - 1) % size

for op, expected in [("SUM", total), ("MAX", size - 1), ("MIN", 0), ("PRODUCT", 0), ("AVG", total / size)]:
    x = full(rank)
    dist.all_reduce(x, getattr(dist.ReduceOp, op))
    assert x.tolist() == [expected] * 4
for dtype in (torch.bfloat16, torch.int64, torch.bool, torch.complex64):
    x = full(rank == 1, dtype=dtype)
    dist.all_reduce(x, async_op=True).wait()
    assert x.tolist() == [1] * 4
dist.all_reduce(full(0, count=0))
for factor in (rank + 0.5, full(rank + 0.5, 1)):
    x, part, premultiplied = full(2, size), full(0, 1), dist._make_nccl_premul_sum(factor)
    dist.reduce_scatter_tensor(part, x, premultiplied)
    dist.all_reduce(x, premultiplied)
    assert x.tolist() == part.tolist() * size == [size**2] * size

x = full(rank)
dist.broadcast(x, 1)
dist.reduce(x, 2)
assert x[0] == (size if rank == 2 else 1)

whole = full(-1, 4 * size)
own = whole.chunk(size)[rank].fill_(rank)
dist.all_gather_into_tensor(whole, own)
assert whole[::4].tolist() == list(everyone)
dist.reduce_scatter_tensor(own, whole)
assert own[0] == rank * size

parts = [full(-1, peer + 1) for peer in everyone]
dist.all_gather(parts, full(rank, rank + 1))
assert [part.tolist() for part in parts] == [[peer] * (peer + 1) for peer in everyone]
x = full(-1, rank + 1)
dist.reduce_scatter(x, parts)
assert x[0] == rank * size

parts = [full(-1) for _ in everyone] if rank == 1 else None
x = full(rank)
dist.gather(x, parts, 1)
dist.scatter(x, parts and parts[::-1], 1)
assert x[0] == size - 1 - rank

# The splits depend on data, as in a mixture of experts, and some are zero.
sent = torch.tensor([rank * peer for peer in everyone], device=device) * 2
received = torch.empty_like(sent)
dist.all_to_all_single(received, sent)
tokens = torch.empty(int(received.sum()), 2, device=device)
dist.all_to_all_single(tokens, full(rank, 2 * int(sent.sum())).view(-1, 2), received.tolist(), sent.tolist())
assert tokens[:, 0].tolist() == [peer for peer in everyone for _ in range(2 * rank * peer)]
parts = [full(-1) for _ in everyone]
dist.all_to_all(parts, [full(10 * rank + peer) for peer in everyone])
assert [part[0].item() for part in parts] == [10 * peer + rank for peer in everyone]

x = full(-1)
for work in dist.batch_isend_irecv(
    [dist.P2POp(dist.isend, full(rank), after), dist.P2POp(dist.irecv, x, before)]
):
    work.wait()
assert x[0] == before
if rank == 0:
    dist.send(full(7), 2)
    dist.send_object_list([{"steps": 3}], 1)
elif rank == 1:
    objects = [None]
    dist.recv_object_list(objects, 0)
    assert objects == [{"steps": 3}]
elif rank == 2:
    dist.recv(x, 0)
    assert x[0] == 7

objects = ["config" * 100, 3] if rank == 0 else [None, None]
dist.broadcast_object_list(objects, 0)
assert objects == ["config" * 100, 3]
objects = [None] * size
dist.all_gather_object(objects, "x" * rank)
assert objects == ["x" * peer for peer in everyone]
dist.gather_object(rank, objects if rank == 0 else None)
mine = [None]
dist.scatter_object_list(mine, objects)
assert mine == [rank]

pair = [full(rank), full(1, 2)]
with dist._coalescing_manager(device=device, async_ops=True) as batch:
    for tensor in pair:
        dist.all_reduce(tensor)
batch.wait()
assert (pair[0][0], pair[1][0]) == (total, size)

world = dist.group.WORLD
assert (funcol.all_reduce(full(rank), "sum", world) + 1)[0] == total + 1
assert funcol.all_gather_tensor(full(rank, 1), 0, world).tolist() == list(everyone)
assert funcol.reduce_scatter_tensor(full(1, size), "sum", 0, world).item() == size
assert funcol.all_to_all_single(full(rank, size), None, None, world).cpu().tolist() == list(everyone)
compiled = torch.compile(lambda x: funcol.all_reduce(x * 2, "sum", world) + 1)
assert compiled(full(1))[0] == 2 * size + 1

x = full(1)
work = dist.all_reduce(x, async_op=True)
while not work.is_completed():
    pass
assert x[0] == size
assert (
    dist.all_reduce(x, async_op=True).get_future().then(lambda done: done.value()[0] + 1).wait()[0]
    == size**2 + 1
)
dist.barrier(async_op=True).wait()
dist.barrier(device_ids=[device.index])
dist.destroy_process_group()
