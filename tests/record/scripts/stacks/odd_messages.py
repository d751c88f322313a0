"""The two ends of a link fall out of step. Each case has a group of its own."""

import os

import torch
import torch.distributed as dist

rank = int(os.environ["RANK"])
torch.cuda.set_device(rank)
dist.init_process_group("nccl")


def extra_send(group):
    # It fits the next recv, so only the last message disagrees.
    values, last = torch.ones(4, device="cuda"), torch.ones(8, device="cuda")
    for step in range(3):
        if rank == 0:
            if step == 1:
                dist.send(values, 1, group)  # the extra one
            dist.send(values, 1, group)
        else:
            dist.recv(values, 0, group)
    dist.send(last, 1, group) if rank == 0 else dist.recv(last, 0, group)


def skipped_recv(group):
    values, last = torch.ones(4, device="cuda"), torch.ones(8, device="cuda")
    for step in range(3):
        if rank == 0:
            dist.send(values, 1, group)  # the unreceived one
            dist.send(values, 1, group)
        else:
            if step != 1:
                dist.recv(values, 0, group)
            dist.recv(values, 0, group)
    dist.send(last, 1, group) if rank == 0 else dist.recv(last, 0, group)


def wrong_size(group):
    # No message is extra here.
    for step in range(3):
        if rank == 0:
            dist.send(torch.ones(4, device="cuda"), 1, group)
            dist.send(torch.ones(4 if step == 1 else 8, device="cuda"), 1, group)
        else:
            dist.recv(torch.ones(4, device="cuda"), 0, group)
            dist.recv(torch.ones(8, device="cuda"), 0, group)


for case in (extra_send, skipped_recv, wrong_size):
    case(dist.new_group(group_desc=case.__name__))
