# run: 3 => hangs
import torch.distributed as dist
from job import batch, device, mlp, rank
from torch.nn.parallel import DistributedDataParallel

model = DistributedDataParallel(mlp().to(device), device_ids=[device])
for step in range(4 if rank == 1 else 3):
    loss = model(batch(step).to(device)).sum()
    loss.backward()  # here
    print(loss.item())
dist.destroy_process_group()
