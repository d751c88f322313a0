"""torchft's process group, configured anew for each of three quorums of three ranks: `quorums.py [bug]`."""

import os
import sys

import torch
import torch.distributed as dist
from torchft.process_group import ProcessGroupNCCL

rank, host, port = int(os.environ["RANK"]), os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
store = dist.TCPStore(host, port, 3, is_master=rank == 0)
group = ProcessGroupNCCL()


def train(members):
    gradients = torch.ones(8, device="cuda")
    work = dist.all_reduce(gradients, group=group, async_op=True)
    if "bug" not in sys.argv:
        work.wait()
    gradients /= len(members)
    assert "bug" in sys.argv or gradients.tolist() == [1] * 8
    assert group.errored() is None


for quorum, members in enumerate([[0, 1, 2], [0, 2], [2, 1, 0]]):
    if rank in members:
        group.configure(f"{host}:{port}/quorum{quorum}", f"replica{rank}", members.index(rank), len(members))
        train(members)
group.abort(errored=False)
