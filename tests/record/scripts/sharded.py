# run: 4 => safe
# run: 4 eager => safe
"""FSDP, HSDP and tensor parallelism. The gradients must be those of one process."""

import torch
import torch.distributed as dist
from job import batch, device, mlp, rank, size
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module


def shard(model, **options):
    for module in (model[0], model[2], model):
        fully_shard(module, **options)
    return model


def split(model, mesh):
    return parallelize_module(model.to(device), mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})


def compare(model, replica, replicas, tolerance=1e-5):
    reference = mlp()
    optimizers = [torch.optim.SGD(each.parameters(), lr=0.1, momentum=0.9) for each in (model, reference)]
    for step in range(3):
        model(batch(step + replica).to(device)).float().square().mean().backward()
        reference(torch.cat([batch(step + k) for k in range(replicas)])).square().mean().backward()
        for ours, theirs in zip(model.parameters(), reference.parameters(), strict=True):
            assert isinstance(ours, DTensor) and ours.is_cuda
            torch.testing.assert_close(
                ours.grad.full_tensor().cpu(), theirs.grad, atol=tolerance, rtol=tolerance
            )
        for each, optimizer in zip((model, reference), optimizers, strict=True):
            torch.nn.utils.clip_grad_norm_(each.parameters(), 100.0)
            optimizer.step()
            optimizer.zero_grad()


grid = init_device_mesh("cuda", (2, 2), mesh_dim_names=("dp", "tp"))
compare(shard(mlp()), rank, size)
compare(
    shard(mlp(), mesh=grid, mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32)), rank, size, 0.05
)
compare(split(mlp(), grid["tp"]), 0, 1)
compare(shard(split(mlp(), grid["tp"]), mesh=grid["dp"]), rank // 2, 2)

with torch.device("meta"):
    model = shard(mlp(), reshard_after_forward=2)
model.to_empty(device="cuda")
for layer in (model[0], model[2]):
    layer.reset_parameters()
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
for step in range(4):
    model.set_requires_gradient_sync(step % 2 == 1)
    model(batch(step).cuda()).sum().backward()
optimizer.step()
state = get_model_state_dict(model, options=StateDictOptions(full_state_dict=True, cpu_offload=True))
assert rank > 0 or state["0.weight"].is_cpu
with torch.no_grad():
    model(batch(0).cuda())

rows = distribute_tensor(batch(0, rows=6), grid, [Shard(0), Replicate()])
assert torch.equal(rows.redistribute(grid, [Shard(1), Shard(0)]).full_tensor().cpu(), batch(0, rows=6))

model = FullyShardedDataParallel(
    mlp(), device_id=device, auto_wrap_policy=torch.distributed.fsdp.wrap.ModuleWrapPolicy({torch.nn.Linear})
)
optimizer = torch.optim.Adam(model.parameters())
for step in range(3):
    model(batch(step).to(device)).sum().backward()
    model.clip_grad_norm_(1.0)
    optimizer.step()
    optimizer.zero_grad()
dist.destroy_process_group()
