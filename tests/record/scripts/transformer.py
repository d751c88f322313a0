# run: 2 => safe
"""A language model's whole loop, with checkpoints."""

import os
import shutil
import tempfile

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from job import device, rank
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.fsdp import CPUOffloadPolicy, OffloadPolicy, fully_shard
from torch.distributed.nn.functional import all_gather


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(32, 16)
        layers = [nn.TransformerEncoderLayer(16, 2, 32, batch_first=True) for _ in range(2)]
        self.layers = nn.ModuleList(map(checkpoint_wrapper, layers))
        self.head = nn.Linear(16, 32)

    def forward(self, tokens):
        x = self.embedding(tokens)
        mask = nn.Transformer.generate_square_subsequent_mask(tokens.shape[1], device=tokens.device)
        for layer in self.layers:
            x = layer(x, mask, is_causal=True)
        return self.head(x)


def train(model):
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 4)
    tokens, losses = torch.randint(32, (2, 6), device=device), []
    for _ in range(4):
        with torch.autocast("cuda", torch.bfloat16):
            logits = model(tokens)
            loss = nn.functional.cross_entropy(logits.flatten(0, 1), tokens.flatten())
        (loss + 0 * torch.cat(all_gather(logits)).sum()).backward()
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        dist.all_reduce(loss.detach(), dist.ReduceOp.AVG)
        losses.append(loss.item())
    assert losses[-1] < losses[0]


folder = [tempfile.mkdtemp() if rank == 0 else None]
dist.broadcast_object_list(folder)
file = os.path.join(folder[0], "model.pt")

model = nn.parallel.DistributedDataParallel(Model().to(device), device_ids=[device])
train(model)
if rank == 0:
    torch.save(model.state_dict(), file)
dist.barrier()
model.load_state_dict(torch.load(file, map_location={"cuda:0": f"cuda:{rank}"}))
with torch.no_grad():
    model.eval()(torch.zeros(1, 3, dtype=torch.long))

for offload in (CPUOffloadPolicy(), OffloadPolicy()):
    model = Model()
    for module in (*model.layers, model):
        fully_shard(module, offload_policy=offload)
    train(model)
dcp.save(model.state_dict(), checkpoint_id=folder[0])
dcp.load(model.state_dict(), checkpoint_id=folder[0])
dist.barrier()
if rank == 0:
    shutil.rmtree(folder[0])
dist.destroy_process_group()
