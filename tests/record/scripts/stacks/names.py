"""Races on memory and streams that a user knows by name."""

import os
import sys

import torch
import torch.distributed as dist

sys.path.append(os.path.join(os.path.dirname(__file__), "site-packages"))
import overlapper

torch.cuda.set_device(int(os.environ["RANK"]))
dist.init_process_group("nccl")
model = torch.nn.ModuleDict({"head": torch.nn.Linear(2, 2, bias=False)}).cuda()
model.forward = lambda x: model["head"](x)
optimizer = torch.optim.SGD(model.parameters())
for step in range(2):
    model(torch.ones(2).cuda()).sum().backward()
    for p in model.parameters():
        work = dist.all_reduce(p.grad, async_op=True)
    if step == 0:
        work.wait()
    optimizer.step()

copy_stream, other_stream = torch.cuda.Stream(), torch.cuda.Stream()
lanes = [torch.cuda.Stream() for _ in range(2)]
batches = [torch.ones(4, device="cuda") for _ in range(2)]
torch.cuda.synchronize()
with torch.cuda.stream(other_stream):
    batches[1].add_(1)
with torch.cuda.stream(lanes[1]):
    batches[1].sum()

engine = overlapper.Engine()
engine.train()
torch.cuda.synchronize()
dist.destroy_process_group()
