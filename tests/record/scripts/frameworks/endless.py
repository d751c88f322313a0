import ctypes

import torch
import torch.distributed as dist


def load_batch():
    # Compiled code that keeps Python's lock, and never returns.
    library, lock = ctypes.PyDLL(None), ctypes.create_string_buffer(128)
    library.pthread_mutex_init(lock, None)
    library.pthread_mutex_lock(lock), library.pthread_mutex_lock(lock)


def step():
    if dist.get_rank() == 1:
        load_batch()
    dist.barrier()


dist.init_process_group("nccl")
torch.cuda.set_device(dist.get_rank())
step()
