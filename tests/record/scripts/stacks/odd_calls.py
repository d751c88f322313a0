"""Ranks that fall out of step. Each case has a group of its own, and so a finding of its own."""

import os

import torch
import torch.distributed as dist

rank = int(os.environ["RANK"])
torch.cuda.set_device(rank)
dist.init_process_group("nccl")


def total(group, count=4, dtype=torch.float32):
    values = torch.ones(count, dtype=dtype, device="cuda")
    dist.all_reduce(values, group=group)
    return values


def evaluate(group):
    total(group, 1, torch.int64)
    total(group, 2)


def extra(group):
    for step in range(3):
        total(group)
        if rank == 0 and step == 1:
            evaluate(group)


def skipped(group):
    # Both rightly come to the first call by different lines, and the skipped call looks like the next.
    if rank == 0:
        total(group, 2)
    else:
        total(group, 2)
    for step in range(3):
        if step != 1 or rank == 0:
            total(group)  # the skipped one
        total(group)
        total(group, 8)


def uneven(group):
    for _ in range(3 - rank):
        total(group)  # the uneven one
    total(group, 1, torch.int64)


def branches(group):
    if rank == 0:
        total(group, 4)
    else:
        total(group, 8)
    total(group, 8)


def two_ifs(group):
    if rank == 0:
        total(group, 4, torch.int32)
    if rank != 0:
        total(group, 4)
    total(group, 4)


class Layer(torch.nn.Linear):
    def forward(self, x, group):
        total(group)
        return super().forward(x)


def dropped_layer(group):
    model = torch.nn.ModuleDict({name: Layer(2, 2) for name in ("a", "b", "c")}).cuda()

    def forward(x, names):
        for name in names:
            x = model[name](x, group)
        return x

    model.forward = forward
    # Steps are counted though the optimizer does nothing on the GPU.
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)])
    for step in range(3):
        model(torch.ones(2).cuda(), "ac" if (step, rank) == (1, 1) else "abc").sum().backward()
        total(group, 8)
        optimizer.step()


def read_at_once(group):
    # Rank 0 gets no further, so the recording never shows it at the next call.
    if rank == 0:
        total(group, 4, torch.int64).sum().item()
    total(group).sum().item()


cases = extra, skipped, uneven, branches, two_ifs, dropped_layer, read_at_once
for case, group in [(case, dist.new_group(group_desc=case.__name__)) for case in cases]:
    case(group)
