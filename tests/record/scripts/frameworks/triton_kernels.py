import sys

import torch
import torch.distributed as dist
import triton
import triton.language as tl


@triton.autotune([triton.Config({"BLOCK": 4}), triton.Config({"BLOCK": 8})], key=["count"])
@triton.jit
def add_to(total, values, count, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(total, tl.sum(tl.load(values + offsets, mask=offsets < count, other=0)))


@triton.jit
def double(values, BLOCK: tl.constexpr):
    tl.store(values + tl.arange(0, BLOCK), 2 * tl.load(values + tl.arange(0, BLOCK)))


dist.init_process_group("nccl")
torch.cuda.set_device(dist.get_rank())
values, total = torch.ones(16, device="cuda"), torch.zeros(1, device="cuda")
double[(1,)](values, 16)
work = dist.all_reduce(values[10:], async_op=True)
count = 11 if "too_many" in sys.argv else 10
add_to[lambda meta: (triton.cdiv(count, meta["BLOCK"]),)](total, values, count)
work.wait()
dist.all_reduce(total)
assert "too_many" in sys.argv or total.item() == 40
dist.destroy_process_group()
