"""Fake and meta tensors. With `faulty`, each is read while an all_reduce writes it."""

import os
import sys

import torch
import torch.distributed as dist
from torch._subclasses import FakeTensorMode
from torch.distributed import _functional_collectives as functional

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")


def start(device):
    grads = torch.empty(8192, 28672, device=device)
    work = dist.all_reduce(grads, async_op=True)
    if "faulty" not in sys.argv:
        work.wait()
    return grads, work


with FakeTensorMode():
    fake, first = start("cuda")
    fake.norm()  # races
    assert fake.is_cuda
meta, second = start("meta")
meta.norm()  # races
assert meta.is_meta and meta.device.type == "meta" and not meta.is_cuda
first.wait()
second.wait()
assert (functional.all_gather_tensor(meta, 0, dist.group.WORLD) * 2).shape == (16384, 28672)
dist.destroy_process_group()
