# run: 2 => safe
"""What GPU scripts do beside communicating, and correct use of streams and memory."""

import copy
import io
import threading

import numpy as np
import torch
import torch.distributed as dist
from job import device, full, local_rank, mlp, rank, size

assert torch.cuda.is_available() and torch.cuda.device_count() == size
assert torch.cuda.current_device() == local_rank and torch.accelerator.current_accelerator().type == "cuda"
on_gpu = [
    torch.ones(2).to(local_rank),
    torch.ones(2).cuda(),
    torch.ones(2).to(f"cuda:{local_rank}", torch.int32),
    torch.ones(2).to(full(0)),
    torch.ones(2).pin_memory().to(device=device, non_blocking=True),
    torch.ones(2, device=local_rank),
    torch.ones(2, device=torch.device(local_rank)),
    torch.tensor([1, 1], device="cuda"),
    torch.as_tensor(np.ones(2), device=device),
    torch.cuda.LongTensor([1, 1]),
    full(0).new_ones(2),
    full(0).new_tensor([1, 1]),
    copy.deepcopy(full(1, 2)),
    torch.randint(1, 2, (2,), device=device, generator=torch.Generator(device=device)),
]
with torch.device(device):
    on_gpu += [torch.ones(2), torch.tensor([1, 1])]
torch.set_default_device("cuda")
on_gpu.append(torch.ones(2))
torch.set_default_device(None)
file = io.BytesIO()
torch.save(torch.ones(2), file)
on_gpu.append(torch.load(io.BytesIO(file.getvalue()), map_location=device))
with torch.inference_mode():
    on_gpu.append(torch.ones(2, 1).to(device).reshape(2).contiguous())
    dist.all_reduce(mlp().to(device)(full(1, 8)))
for k, tensor in enumerate(on_gpu):
    assert tensor.device == device and tensor.is_cuda and tensor.cpu().numpy().tolist() == [1, 1], k
for tensor in (
    torch.LongTensor([1]),
    torch.Tensor(2),
    full(0).cpu(),
    torch.zeros_like(full(0), device="cpu"),
):
    assert tensor.device == torch.device("cpu")
x = full(1)
x.cpu().zero_()
assert x[0] == 1 and x.to(device) is x and x.type() == "torch.cuda.FloatTensor"

# The CPU's generator stays in step, however much each rank draws on its GPU.
torch.manual_seed(1)
torch.randn(1 + 100 * rank, device=device)
for _ in range(8):
    if torch.rand(1) < 0.5:
        dist.all_reduce(x)

with torch.cuda.device(local_rank), torch.cuda.nvtx.range("step"), torch.autocast("cuda", torch.bfloat16):
    y = mlp().cuda()(full(1, 8))
    narrow = y, torch.cat([y, y]), torch.mv(full(1).view(2, 2), full(1, 2)), y.sum(dtype=y.dtype), y.dot(y)
    wide = y.sum(), y.softmax(0), y**2, y.norm(), torch.layer_norm(y, [8]), y.dot(full(1, 8))
    assert {it.dtype for it in narrow} == {torch.bfloat16} and {it.dtype for it in wide} == {torch.float32}
    assert y.cpu().sum().dtype == torch.bfloat16
    y.softmax(0)[0].backward()
torch.cuda.empty_cache()
print(
    torch.cuda.get_device_name(), torch.cuda.max_memory_allocated(), torch.cuda.get_device_properties(0).major
)

side, start, end = (
    torch.cuda.Stream(),
    torch.cuda.Event(enable_timing=True),
    torch.cuda.Event(enable_timing=True),
)
x = full(1)
start.record()
side.wait_stream(torch.cuda.current_stream())
with torch.cuda.stream(side):
    x *= 2
    dist.all_reduce(x, async_op=True).wait()
    x.record_stream(side)
    end.record()
end.synchronize()
assert x[0] == 2 * size and start.elapsed_time(end) >= 0

with torch.cuda.stream(side):
    dist.all_reduce(x)
while not side.query():
    pass
for wait in (
    lambda _: torch.cuda.synchronize(),
    lambda _: dist.barrier(),
    lambda it: (it.wait(), x.tolist()),
):
    wait(work := dist.all_reduce(full(1), async_op=True))
    assert work.is_completed() and side.query() and end.query()
work = dist.all_reduce(full(1), group=dist.new_group(backend="gloo"), async_op=True)
assert work.wait() and work.is_completed()
assert torch.tensor([x[0], 1], device=device).tolist() == [2 * size**2, 1]
assert torch.histc(torch.tensor([0, 1, 1], device=device), 2, 0, 2).tolist() == [1, 2]

# None of these is a race: other halves, other rows, shapes alone, reads of an input, and reused memory.
halves = full(1, 8)
work = dist.all_reduce(halves[:4], async_op=True)
halves[4:] += 1
torch.zeros_like(halves.view(2, 4).t())
work.wait()
grid = full(1, 16).view(4, 4)
work = dist.all_reduce(grid[1, 2:], async_op=True)
grid[:, :2] = 0
work.wait()
# Nor are these: the rows that indices name, and columns in many pieces.
cache, rows = full(1, 800).view(200, 4), torch.arange(0, 200, 2, device=device)
work = dist.all_reduce(cache[101, 2:], async_op=True)
cache[rows] = cache.index_select(0, rows) + torch.nn.functional.embedding(rows[:1], cache)
cache.scatter_(1, rows.new_zeros(200, 1), cache.gather(1, rows.new_ones(200, 1)))
cache[:, :2] = 0
work.wait()
work = dist.all_gather_into_tensor(full(0, 4 * size), x, async_op=True)
x.sum()
work.wait()
for _ in range(20):
    dist.all_reduce(full(1), async_op=True)
    full(2).mul_(2)
x = full(1)
dist.all_reduce(x, async_op=True)
torch.cuda.synchronize()
assert x[0] == size
dist.all_reduce(x, async_op=True)
dist.barrier()
assert x[0] == size**2

thread = threading.Thread(target=lambda: dist.all_reduce(torch.ones(2, device=local_rank)))
thread.start()
thread.join()
