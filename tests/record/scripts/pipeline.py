# run: 4 1f1b => safe
# run: 3 1f1b eager => safe
# run: 4 zbv eager => safe; torch 2.13
# run: 4 zbv eager defer => invalid mismatch; torch 2.13
"""PyTorch's pipeline schedules. The gradients must be those of one process."""

import sys

import torch
import torch.distributed as dist
from job import batch, device, mlp, rank, size
from torch.distributed import pipelining

is_zbv = "zbv" in sys.argv
count, own = (2 * size, [rank, 2 * size - 1 - rank]) if is_zbv else (size, [rank])
stages = [pipelining.PipelineStage(mlp().to(device), index, count, device) for index in own]
loss = torch.nn.MSELoss()
if is_zbv:
    schedule = pipelining.ScheduleZBVZeroBubble(stages, 8, loss_fn=loss, defer_pp_recv="defer" in sys.argv)
else:
    schedule = pipelining.Schedule1F1B(stages[0], 8, loss_fn=loss)

x, target = batch(0, rows=16), batch(1, rows=16)
inputs = [x.to(device)] if 0 in own else []
schedule.step(*inputs, target=target.to(device) if count - 1 in own else None)  # here

reference = torch.nn.Sequential(*(mlp() for _ in range(count)))
loss(reference(x), target).backward()
if "defer" not in sys.argv:
    for stage in stages:
        torch.testing.assert_close(
            stage.submod[0].weight.grad.cpu(), reference[stage.stage_index][0].weight.grad
        )
dist.destroy_process_group()
