"""Training that fits in memory, with tensors on both sides of the limit of `--shapes-only`.

Both recordings must give one schedule. With the argument `large` nothing but `--shapes-only` can hold it.
"""

import os
import sys
import warnings

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.utils.checkpoint import checkpoint

warnings.simplefilter("ignore")
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
rank, size = dist.get_rank(), dist.get_world_size()
WIDTH, WORDS, LENGTH = (1 << 15, 1 << 19, 4096) if "large" in sys.argv else (256, 512, 48)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.norm = nn.Embedding(WORDS, WIDTH), nn.LayerNorm(WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)
        self.head = nn.Linear(WIDTH, WORDS)

    def feed_forward(self, x):
        return self.down(nn.functional.dropout(self.up(x).relu(), 0.1))

    def forward(self, tokens):
        x = self.norm(self.embed(tokens))
        heads = x.unflatten(-1, (4, -1)).transpose(1, 2)
        heads = nn.functional.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
        x = x + heads.transpose(1, 2).flatten(2)
        return self.head(x + checkpoint(self.feed_forward, x, use_reentrant=False))


def train(model, scaler=None):
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(2):
        tokens = torch.randint(WORDS, (2, LENGTH)).cuda()
        is_counted = tokens % 4 != 0
        loss = nn.functional.cross_entropy(model(tokens)[is_counted].float(), tokens[is_counted])
        assert loss.isfinite()
        (scaler.scale(loss) if scaler else loss).backward()
        if scaler:
            scaler.step(optimizer)
            scaler.update()
        else:
            optimizer.step()
        optimizer.zero_grad()
        dist.all_reduce(total := loss.detach().clone())
        print(f"loss {total.item() / size:.3f} of {is_counted.sum().item()} tokens")


if "large" not in sys.argv:
    train(nn.parallel.DistributedDataParallel(Model().cuda()), torch.amp.GradScaler())
    train(FullyShardedDataParallel(Model().cuda()))
with torch.device("meta"):
    model = Model()
mesh = init_device_mesh("cuda", (size // 2, 2), mesh_dim_names=("dp", "tp"))
parallelize_module(model, mesh["tp"], {"up": ColwiseParallel(), "down": RowwiseParallel()})
for part in (model.up, model.down, model):
    fully_shard(part, mesh=mesh["dp"], mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32))
model.to_empty(device="cuda")
for parameter in model.parameters():
    nn.init.constant_(parameter, 0.01)
train(model)

x, graph = torch.ones(WIDTH, WIDTH, device="cuda"), torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    y = (x @ x).sum(0)
    dist.all_reduce(y)
graph.replay()
print(y.max().item())
del graph
dist.destroy_process_group()
