# run: 3 => safe; torch 2.13 2.14 2.16
# run: 3 absent => hangs
# run: 3 hasty lone => may-hang; finishes
import sys

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

dist.init_process_group("nccl")
rank = dist.get_rank()
torch.cuda.set_device(rank)
device = torch.device("cuda", rank)


def store(prefix):
    return dist.PrefixStore(prefix, c10d._get_default_store())


def quorum(number, place, size):
    """As a library for fault tolerance builds one."""
    backend = dist.ProcessGroupNCCL(store(f"quorum{number}"), place, size, dist.ProcessGroupNCCL.Options())
    backend.eager_connect_single_device(device)
    group = dist.ProcessGroup(store(f"quorum{number}"), place, size)
    group._register_backend(torch.device("cuda"), dist.ProcessGroup.BackendType.NCCL, backend)
    return group, backend


if "absent" in sys.argv and rank == 1:
    dist.barrier()  # here: absent
group, backend = quorum(0, 2 - rank, 3)
values = torch.full((2,), float(rank), device=device)
group.broadcast(values, 0).wait()
backend.allreduce([values]).wait()
if "hasty" not in sys.argv or rank != 0:
    assert values.tolist() == [6, 6]
group.abort()  # here: hasty
try:
    backend.allreduce([values])
    raise AssertionError("it has been aborted")
except dist.DistBackendError:
    pass

# An abort ends a call that the other member never makes, and the next quorum works.
if rank > 0:
    for number in (1, 2):
        group, _ = quorum(number, rank - 1, 2)
        values = torch.ones(2, device=device)
        group.allreduce([values]).wait()
        assert values.tolist() == [2, 2]
        group.barrier().wait()
        on_host = dist.ProcessGroupGloo(store(f"host{number}"), rank - 1, 2)
        on_host.allreduce([count := torch.ones(1)]).wait()
        assert count.item() == 2
        if "lone" in sys.argv and rank == 1:
            group.allreduce([values])
        group.abort()
        values.sum().item()
if "hasty" in sys.argv:
    sys.exit()

dist.destroy_process_group()
dist.init_process_group("nccl", device_id=device)
if rank != 1:
    dist.shrink_group([1])
    values = torch.full((2,), float(rank), device=device)
    dist.broadcast(values, group_src=1)
    assert values.tolist() == [2, 2] and dist.get_world_size() == 2
dist.destroy_process_group()
