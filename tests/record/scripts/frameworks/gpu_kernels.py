import contextlib

import installed
import torch
import torch.distributed as dist
from torch.utils.cpp_extension import load_inline
from uninstalled.kernels import norm

dist.init_process_group("nccl")
rank = dist.get_rank()
torch.cuda.set_device(rank)
library = torch.library.Library("shop", "DEF")
library.define("double_(Tensor(a!) tensor) -> ()")
library.define("halve_(Tensor(a!) tensor) -> ()")
built = load_inline("built", "", cuda_sources="__global__ void add_one() {}")

values = torch.ones(4, device="cuda")
torch.ops.shop.double_(values)
values = installed.add_one(built.add_one(values))
assert norm(values).item() == 8 and norm(values).is_cuda
square = values.view(2, 2).half()
assert torch.mm(square, square, torch.float32).tolist() == [[32, 32]] * 2
weight = torch.nn.Parameter(values.clone())
weight.grad = values.clone()
torch.optim.AdamW([weight], lr=1, weight_decay=0, fused=True).step()
assert weight.round().tolist() == [3] * 4
# DeepSpeed builds its optimizer under this name.
fused = load_inline("fused_adam", "", cuda_sources="__global__ void multi_tensor_adam() {}")
for mode, optimizer in enumerate([torch.optim.Adam, torch.optim.AdamW]):
    ours, mean, square = weight.detach().clone(), torch.zeros_like(weight), torch.zeros_like(weight)
    reference = optimizer([weight], lr=0.1, betas=(0.5, 0.75), eps=0.01, weight_decay=0.25)
    for step in (1, 2):
        lists = [[weight.grad.normal_()], [ours], [mean], [square]]
        fused.multi_tensor_adam(0, None, lists, 0.1, 0.5, 0.75, 0.01, step, mode, True, 0.25)
        reference.step()
    assert torch.allclose(ours, weight)

side = torch.cuda.Stream()
side.wait_stream(torch.cuda.current_stream())
with torch.cuda.stream(side):
    dist.all_reduce(values)
    norm(values)
torch.ops.shop.double_(values)  # It races with the all_reduce.
dist.barrier()

# No handler of the script's may make it go another way than on a GPU.
with contextlib.suppress(Exception):
    (torch.ops.shop.halve_, installed.launch, built.other, lambda it: torch._fused_dropout(it, 0.5))[rank](
        values
    )
