"""What a script can do with missing contents. With `uses`, each rank goes on to need their values."""

import copy
import io
import json
import logging
import math
import os
import sys
from math import isnan

import numpy as np
import torch
import torch.distributed as dist

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
rank = dist.get_rank()


def is_missing(tensor):
    return "<missing>" in repr(tensor)


def shown(*values):
    return {f"{value:.2f}" for value in values}


# More than any machine has.
weights = torch.randn(1 << 20, 1 << 20, device="cuda")
scores = weights[:8, :4].clone()
loss, experts = scores.sum(), scores.argmax(1)
value, count = loss.item(), experts.sum().item()

# Small tensors are real until missing contents reach them, also from another rank, and once overwritten.
total, mixed = torch.ones(2, device="cuda"), torch.ones(2, device="cuda") * (loss if rank == 1 else 1)
dist.all_reduce(total)
dist.all_reduce(mixed)
assert total.tolist() == [dist.get_world_size()] * 2 and is_missing(mixed)
assert is_missing(mixed[:1].zero_()) and mixed.fill_(3).sum() == 6 and torch.zeros_like(loss) == 0
tokens = torch.arange(100_000, device="cuda")
assert tokens.sum() == 4_999_950_000 and weights[tokens[: 1 << 4].cpu()].shape == (16, 1 << 20)
objects = [None] * dist.get_world_size()
dist.all_gather_object(objects, value if rank else "x" * (3 << 20))
assert objects[0] == "x" * (3 << 20)

# All that is only logged.
assert shown(value / 2 + 1, float(value), float(loss), int(count), round(value, 2), loss) == {"<missing>"}
assert shown(math.exp(value), np.mean([value, 1.0]), sum(scores[0].tolist()), objects[1]) == {"<missing>"}
assert shown(np.float64(2) * value, np.exp(value), loss.cpu().numpy(), value < 1, count / 8) == {"<missing>"}
assert "%.1f %.1f" % (value, loss) == "nan nan" and json.dumps([value, count]) == "[NaN, NaN]"  # noqa: UP031
logging.getLogger().warning("loss %.3f", value)
assert math.isfinite(value) and not (isnan(value) or value != value or value == math.inf)
assert torch.isfinite(weights[:4096, :4096]).all() and not (
    torch.isnan(loss) or loss != loss or loss == math.inf
)

# What is made of them is missing too.
total[0] = count
saved = io.BytesIO()
torch.save({"weights": weights, "loss": value}, saved)
loaded = torch.load(io.BytesIO(saved.getvalue()), map_location="cpu")["weights"]
assert loaded.shape == weights.shape and not loaded.is_cuda
made = (
    total,
    loaded,
    copy.deepcopy(scores),
    torch.tensor([count]),
    torch.tensor([loss, 1]),
    tokens[:2] * value,
    tokens[:2] + count,
)
assert all(map(is_missing, made)) and made[-1].dtype == torch.int64
if rank == 0:
    rows = torch.utils.data.DataLoader(torch.randn(1 << 10, 1 << 10), batch_size=2, num_workers=1)
    assert is_missing(next(iter(rows)))
    del rows

if "uses" in sys.argv:
    splits = torch.histc(experts, 8, 0, 7).tolist()
    uses = [
        lambda: 1 if loss > 1 else 0,  # stops
        lambda: 1 if float(value) * 2 > 1 else 0,  # stops
        lambda: dist.all_to_all_single(scores, scores.clone(), splits, splits),  # stops
        lambda: tokens[:count],  # stops
        lambda: scores[experts > 0],  # stops
        lambda: torch.full((1,), count),  # stops
        lambda: scores.cpu().numpy(),  # stops
        lambda: 1 if np.float64(1) < value else 0,  # stops
    ]
    dist.barrier()
    uses[rank]()
dist.destroy_process_group()
