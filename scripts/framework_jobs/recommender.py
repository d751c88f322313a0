"""TorchRec's sharded embedding tables under its training pipeline: `recommender.py [bug]`."""

import os
import sys
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch.distributed.optim import _apply_optimizer_in_backward
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor
from torchrec.distributed import DistributedModelParallel, TrainPipelineSparseDist
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.planner import EmbeddingShardingPlanner, ParameterConstraints, Topology
from torchrec.streamable import Pipelineable

SHARDINGS = {"user": "table_wise", "item": "row_wise", "shop": "column_wise"}


@dataclass
class Batch(Pipelineable):
    features: KeyedJaggedTensor

    def to(self, device, non_blocking=False):
        return Batch(self.features.to(device, non_blocking=non_blocking))

    def record_stream(self, stream):
        self.features.record_stream(stream)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        tables = [
            EmbeddingBagConfig(name=name, embedding_dim=8, num_embeddings=32, feature_names=[name])
            for name in SHARDINGS
        ]
        self.tables = EmbeddingBagCollection(tables, device=torch.device("meta"))
        self.top = torch.nn.Linear(24, 1)

    def forward(self, batch):
        loss = self.top(self.tables(batch.features).values()).square().mean()
        return loss, loss.detach()


def batches(count):
    for _ in range(count):
        lengths = torch.randint(1, 4, (4 * len(SHARDINGS),))
        values = torch.randint(32, (int(lengths.sum()),))
        yield Batch(KeyedJaggedTensor(list(SHARDINGS), values, lengths=lengths).pin_memory())


device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
torch.cuda.set_device(device)
dist.init_process_group("nccl")
model = Model()
_apply_optimizer_in_backward(torch.optim.SGD, model.tables.parameters(), {"lr": 0.1})
planner = EmbeddingShardingPlanner(
    Topology(world_size=dist.get_world_size(), compute_device="cuda"),
    constraints={name: ParameterConstraints(sharding_types=[kind]) for name, kind in SHARDINGS.items()},
)
sharders = [EmbeddingBagCollectionSharder()]
plan = planner.collective_plan(model, sharders, dist.group.WORLD)
sharded = DistributedModelParallel(model, device=device, plan=plan, sharders=sharders)
pipeline = TrainPipelineSparseDist(sharded, torch.optim.SGD(sharded.module.top.parameters(), lr=0.1), device)
data = batches(4 + ("bug" in sys.argv and dist.get_rank() == 0))
while True:
    try:
        pipeline.progress(data)
    except StopIteration:
        break
dist.barrier()
dist.destroy_process_group()
