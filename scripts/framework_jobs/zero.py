"""DeepSpeed's ZeRO with its default, fused optimizer: `zero.py STAGE [offload] [no_overlap] [bug]`."""

import sys

import deepspeed
import torch

deepspeed.init_distributed()
torch.manual_seed(0)
model = torch.nn.Sequential(*(torch.nn.Linear(32, 32) for _ in range(3)))
zero = {"stage": int(sys.argv[1]), "stage3_param_persistence_threshold": 0}
zero |= {"reduce_bucket_size": 2048, "allgather_bucket_size": 2048}
if "offload" in sys.argv:
    zero["offload_optimizer"] = {"device": "cpu", "pin_memory": True}
if "no_overlap" in sys.argv:
    zero["overlap_comm"] = False
config = {
    "train_micro_batch_size_per_gpu": 2,
    "gradient_accumulation_steps": 2,
    "gradient_clipping": 1.0,
    "bf16": {"enabled": True},
    "zero_optimization": zero,
    "optimizer": {"type": "AdamW", "params": {"lr": 0.01}},
}
engine, *_ = deepspeed.initialize(model=model, model_parameters=model.parameters(), config=config)
losses = []
for _ in range(6):
    batch = torch.ones(2, 32, dtype=torch.bfloat16).pin_memory().to(engine.device, non_blocking=True)
    loss = engine(batch).square().mean()
    engine.backward(loss)
    engine.step()
    losses.append(loss.detach())
assert losses[-1] < losses[0], losses
if "bug" not in sys.argv or engine.global_rank == 0:
    engine.save_checkpoint(f"zero-{sys.argv[1]}")
torch.distributed.barrier()
torch.distributed.destroy_process_group()
