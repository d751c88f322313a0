# run: 2 spawn => safe
# run: 2 process skip => hangs missing-call
"""A script that starts its own ranks."""

import atexit
import sys

import torch
import torch.distributed as dist
import torch.multiprocessing as mp


def main(rank, size):
    dist.init_process_group("nccl", init_method="tcp://localhost:12355", rank=rank, world_size=size)
    x = torch.ones(2).to(rank)
    if rank == 0 or "skip" not in sys.argv:
        dist.all_reduce(x)  # here
        assert x[0] == size
    if "spawn" in sys.argv:
        atexit.register(dist.barrier)


if __name__ == "__main__":
    size = torch.cuda.device_count()
    if "spawn" in sys.argv:
        mp.spawn(main, args=(size,), nprocs=size)
    else:
        processes = [mp.Process(target=main, args=(rank, size)) for rank in range(size)]
        for process in processes:
            process.start()
        for process in processes:
            process.join()
