# run: 2 silent => inconclusive
# run: 2 fake => inconclusive
# run: 2 meta => inconclusive
# run: 2 functional => inconclusive
# run: 2 scattered array pool graphed streams reordered symmetric => inconclusive
# run: 2 threads => inconclusive
# run: 2 key strided lacking => inconclusive
# run: 2 traced => safe
"""Scripts in which there is nothing to see, or some calls cannot be seen."""

import contextlib
import sys
import threading

import numpy as np
import torch
import torch.distributed as dist
from job import full, rank
from torch._subclasses import FakeTensorMode
from torch.distributed import _functional_collectives as functional
from torch.fx.experimental.proxy_tensor import make_fx

if "silent" not in sys.argv:
    dist.all_reduce(full(1))
if "fake" in sys.argv:
    with FakeTensorMode():
        dist.all_reduce(torch.empty(8, device="cuda"))
if "meta" in sys.argv:
    dist.all_reduce(torch.empty(8, device="meta"))
if "functional" in sys.argv:
    functional.all_reduce(torch.empty(8, device="meta"), "sum", dist.group.WORLD)
if "traced" in sys.argv:
    graph = make_fx(lambda x: functional.all_reduce(x, "sum", dist.group.WORLD), tracing_mode="fake")(full(1))
    assert graph(full(1)).tolist() == [2] * 4
if "array" in sys.argv:
    pinned = torch.zeros(4, pin_memory=True)
    array = np.asarray(pinned)
    pinned.copy_(full(1), non_blocking=True)  # here: array
if "pool" in sys.argv:
    x, first, second = full(1), torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(first):
        y = (x + 1) * 2
    with torch.cuda.graph(second, first.pool()):
        z = x * 3
    second.replay()
    first.replay()
    z.sum()  # here: pool
if "graphed" in sys.argv:

    @torch.compile(mode="reduce-overhead")
    def total(x):
        return functional.all_reduce(x, "sum", dist.group.WORLD) * 2  # here: graphed

    total(full(1))
if "streams" in sys.argv:

    @torch.compile  # here: streams
    def aside(x):
        with torch.cuda.stream(torch.cuda.Stream()):
            return x.shape

    aside(full(1))
if "reordered" in sys.argv:

    class Summed(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, gradient):
            return functional.all_reduce(gradient, "sum", dist.group.WORLD) * 1

    def loss(x):
        return (Summed.apply(x) * 2 + Summed.apply(x)).sum()

    (torch.compile(loss) if rank else loss)(full(1).requires_grad_()).backward()  # here: reordered
if "key" in sys.argv:
    store = dist.distributed_c10d._get_default_store()
    store.set("word", "no number")
    with contextlib.suppress(dist.DistStoreError):
        store.add("word", 1)
    if rank == 1:
        store.get("sent")  # here: key
    dist.all_reduce(full(1))
    store.set("sent", "")
if "strided" in sys.argv:
    dist.all_reduce(full(1, 8)[::2])  # here: strided
if "scattered" in sys.argv:
    (dist.recv if rank else dist.send)(full(1, 8).view(2, 4).t(), 1 - rank)
    (dist.recv if rank else dist.send)(full(1, 8)[::2], 1 - rank)  # here: scattered
if "symmetric" in sys.argv:
    from torch.distributed import _symmetric_memory

    workspace = _symmetric_memory.empty(8, device="cuda")
    _symmetric_memory.rendezvous(workspace, dist.group.WORLD)  # here: symmetric
if "lacking" in sys.argv:
    torch.cuda.caching_allocator_alloc(8)  # here: lacking
if "threads" in sys.argv:
    for _ in range(70):
        threading.Thread(target=full(1).sum().item).start()
