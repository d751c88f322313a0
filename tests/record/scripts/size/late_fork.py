"""What comes before a script first looks at its rank. The argument names the generator that it draws from."""

import math
import os
import random
import sys

import torch
import torch.distributed as dist

source = open(__file__, "rb", buffering=0)  # noqa: SIM115
source.read(3)
own = random.random() if "random" in sys.argv else torch.rand(1).item()
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
everyones = [None, None]
dist.all_gather_object(everyones, (own, source.read(4)))
assert everyones[0][0] != everyones[1][0] and everyones[0][1] == everyones[1][1] == b"What"


# The functions that pass missing numbers on must not end a graph.
def scaled(x):
    return x / math.sqrt(float(x.size(0)))


graphs = []
torch.compile(scaled, backend=lambda graph, _: graphs.append(graph) or graph)(torch.ones(4, device="cuda"))
assert len(graphs) == 1 or torch.__version__ < "2.13"
assert torch.jit.script(scaled)(torch.ones(4)).tolist() == [0.5] * 4
dist.destroy_process_group()
