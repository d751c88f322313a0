"""For four ranks on two nodes. Each argument is a fault that one node hides."""

import os
import socket
import sys

import torch
import torch.distributed as dist

rank, local_rank = int(os.environ["RANK"]), int(os.environ["LOCAL_RANK"])
if "visible" in sys.argv:
    os.environ["CUDA_VISIBLE_DEVICES"] = str(rank)
torch.cuda.set_device(rank if "ordinal" in sys.argv else 0 if "shared" in sys.argv else local_rank)
dist.init_process_group("nccl")
loss = torch.ones(1, device="cuda")
dist.all_reduce(loss)
if (local_rank if "root" in sys.argv else rank) == 0:
    dist.reduce(loss, 0)
    dist.broadcast(loss, rank)
else:
    dist.reduce(loss, 0)
    dist.broadcast(loss, 0)

places = [None] * 4
host = socket.gethostname()
dist.all_gather_object(places, (local_rank, os.environ["GROUP_RANK"], host, socket.gethostbyname(host)))
assert places == [(k % 2, str(k // 2), f"node{k // 2}", f"127.0.{k // 2}.1") for k in range(4)]
assert torch.cuda.device_count() == int(os.environ["LOCAL_WORLD_SIZE"]) == 2
dist.destroy_process_group()
