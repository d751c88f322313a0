# run: 3 => safe
# run: 3 blocking => hangs
# run: 3 late => hangs deadlock
# run: 3 network => may-hang; finishes
"""With `config.blocking = 0`, a backend's init goes on in the background until its first use."""

import os
import sys

import torch
import torch.distributed as dist

if "network" in sys.argv:
    os.environ["NCCL_SHM_DISABLE"] = "1"
dist.init_process_group("nccl")
rank = dist.get_rank()
torch.cuda.set_device(rank)


def connect(prefix):
    options = dist.ProcessGroupNCCL.Options()
    options.config.blocking = "blocking" in sys.argv
    store = dist.PrefixStore(prefix, dist.distributed_c10d._get_default_store())
    backend = dist.ProcessGroupNCCL(store, rank, 3, options)
    backend.eager_connect_single_device(torch.device("cuda", rank))  # here: blocking
    return backend


# Only rank 0 must not be late, since the others wait for its id.
is_late = rank == (0 if "late" in sys.argv else 2)
if is_late:
    dist.barrier()  # here: late
first, second = connect("first"), connect("second")
torch.cuda.synchronize()
if not is_late:
    dist.barrier()
values = torch.ones(2, device="cuda")
first.allreduce([values]).wait()
assert values.tolist() == [3, 3]
first.abort()  # here: network

graph = torch.cuda.CUDAGraph()
second.allreduce([values]).wait()
with torch.cuda.graph(graph):
    second.allreduce([values]).wait()
graph.replay()
assert values.tolist() == [27, 27]
del graph
dist.barrier()
if rank < 2:
    pair = second.shrink([2], shrink_flags=1)
    pair.allreduce([values]).wait()
    assert values.tolist() == [54, 54]
    pair.shutdown()
second.abort()
dist.destroy_process_group()
