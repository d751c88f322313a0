"""Subclasses of `Parameter`, and which memory of the host's is pinned."""

import os

import torch
import torch.distributed as dist
from torch.distributed.fsdp import FullyShardedDataParallel, ShardedStateDictConfig, StateDictType


class Tagged(torch.nn.Parameter):
    pass


class Plain(torch.Tensor):
    pass


torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
weight = Tagged(torch.full((4,), dist.get_rank() + 1.0, device="cuda"))
dist.broadcast(weight.data, 0)
(weight * 2).sum().backward()
assert weight.is_cuda and weight.data.is_cuda and weight.grad.is_cuda and weight.tolist() == [1] * 4
plain = weight.detach().as_subclass(Plain)
dist.all_reduce(plain.data)
assert plain.is_cuda and plain.sum().item() == 4 * dist.get_world_size()

on_host = torch.zeros(4)
assert not (on_host.is_pinned() or on_host.untyped_storage().is_pinned() or weight.cpu().is_pinned())
assert on_host.pin_memory().is_pinned() and on_host.untyped_storage().pin_memory().is_pinned()
torch.cuda.cudart().cudaHostRegister(on_host.data_ptr(), on_host.nbytes, 1)
assert on_host.is_pinned() and not on_host.clone().is_pinned()

model = FullyShardedDataParallel(torch.nn.Linear(8, 8).cuda())
config = ShardedStateDictConfig(offload_to_cpu=True)
with FullyShardedDataParallel.state_dict_type(model, StateDictType.SHARDED_STATE_DICT, config):
    assert not model.state_dict()["weight"].local_tensor().is_pinned()
dist.destroy_process_group()
