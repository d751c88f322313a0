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


@triton.jit
def narrow(x, results, total, wide, eights, scale, COUNT: tl.constexpr):
    k = tl.arange(0, 16)
    a, b = tl.load(x + k), tl.load(x + 16 + k)
    square = tl.load(x + 16 * k[:, None] + k[None, :])
    tl.store(results + k, a * b - 1.5)
    tl.store(results + 16 + k, tl.where(a < b, -a, (a > 0).to(a.dtype)))
    tl.store(results + 32 + k, a * scale + k)
    tl.store(results + 48 + k, tl.sum(square, 1) + tl.sum(a))
    tl.store(results + 64 + k, tl.max(tl.dot(square, square), 1))
    tl.atomic_add(total + k % 2, a)
    for start in range(0, COUNT, 16):
        tl.store(eights + start + k, tl.load(wide + start + k))
        tl.store(wide + start + k, tl.load(wide + start + k).to(tl.bfloat16))


def narrow_floats_are_as_pytorchs(kind):
    torch.manual_seed(0)
    x, wide = torch.randint(-8, 8, (16, 16), device="cuda").bfloat16() / 4, torch.randn(256, device="cuda")
    wide *= 2.0 ** torch.linspace(-20, 6, 256, device="cuda")
    # Ties, and a value that rounds up to the next power of two.
    wide[:4] = torch.tensor([1.0625, 1.125, 1 + 2**-8, 1.999])
    wide[4], (a, b) = 1e6, x[:2]
    results, total, eights = x.new_zeros(5, 16), x.new_zeros(2), torch.empty_like(wide, dtype=kind)
    expected = [
        a * b - 1.5,
        torch.where(a < b, -a, a > 0),
        a.float() * 0.3 + torch.arange(16, device="cuda"),
        x.sum(1) + a.sum(),
        (x.float() @ x.float()).amax(1),
        a.view(8, 2).sum(0),
        wide.bfloat16(),
        wide.clamp(max=torch.finfo(kind).max).to(kind),
    ]
    narrow[(1,)](x, results, total, wide, eights, 0.3, len(wide))
    for found, right in zip([*results, total, wide, eights], expected, strict=True):
        assert found.tolist() == right.to(found.dtype).tolist(), (found, right)


dist.init_process_group("nccl")
torch.cuda.set_device(dist.get_rank())
narrow_floats_are_as_pytorchs([torch.float8_e4m3fn, torch.float8_e5m2][dist.get_rank()])
values, total = torch.ones(16, device="cuda"), torch.zeros(1, device="cuda")
double[(1,)](values, 16)
work = dist.all_reduce(values[10:], async_op=True)
count = 11 if "too_many" in sys.argv else 10
add_to[lambda meta: (triton.cdiv(count, meta["BLOCK"]),)](total, values, count)
work.wait()
dist.all_reduce(total)
assert "too_many" in sys.argv or total.item() == 40
dist.destroy_process_group()
