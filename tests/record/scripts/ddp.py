# run: 2 => safe
# run: 3 eager => safe
"""DDP in its usual forms. The gradients must be those of one process."""

import torch
import torch.distributed as dist
from job import batch, device, local_rank, mlp, rank, size
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


def normed():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 8))


def compare(make, hook=None, tolerance=1e-5, **options):
    model = nn.SyncBatchNorm.convert_sync_batchnorm(make()).to(local_rank)
    model, reference = DDP(model, device_ids=[local_rank], bucket_cap_mb=0.0001, **options), make()
    if hook:
        model.register_comm_hook(None, hook)
    for step in range(3):
        model.zero_grad()
        reference.zero_grad()
        model(batch(step + rank).cuda()).square().mean().backward()
        reference(torch.cat([batch(step + peer) for peer in range(size)])).square().mean().backward()
        for ours, theirs in zip(model.parameters(), reference.parameters(), strict=True):
            torch.testing.assert_close(ours.grad.cpu(), theirs.grad, atol=tolerance, rtol=tolerance)


compare(mlp)
compare(mlp, gradient_as_bucket_view=True)
compare(mlp, static_graph=True)
compare(mlp, default_hooks.allreduce_hook)
compare(mlp, default_hooks.fp16_compress_hook, 1e-2)
compare(normed)


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.branches = nn.ModuleList([mlp(), mlp(), mlp()])

    def forward(self, x):
        return checkpoint(self.branches[rank % 2], nn.functional.dropout(x), use_reentrant=False)


model = DDP(Branching().to(device), device_ids=[local_rank], find_unused_parameters=True)
optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.AdamW, lr=0.1)
scaler = torch.amp.GradScaler("cuda", init_scale=4.0)
data = TensorDataset(batch(0, rows=12 * size))
loader = DataLoader(data, batch_size=4, sampler=DistributedSampler(data), num_workers=1, pin_memory=True)
for (x,) in loader:
    x = x.to(device, non_blocking=True)
    with model.no_sync():
        model(x).sum().backward()
    with torch.autocast("cuda"):
        output = model(x)
    assert output.dtype == torch.float16
    loss = output.float().mean()
    scaler.scale(loss).backward()
    scaler.unscale_(optimizer)
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad()
    if rank == 0:
        print(f"loss {loss:.3f}")

model = DDP(mlp().to(device))
model.register_comm_hook(
    powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2), powerSGD_hook.powerSGD_hook
)
for step in range(4):
    model(batch(step).to(device)).sum().backward()

model = DDP(normed().to(device))
with model.join():
    for step in range(2 + rank):
        model(batch(step).to(device)).sum().backward()
dist.destroy_process_group()
