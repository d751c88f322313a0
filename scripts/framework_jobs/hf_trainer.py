"""Hugging Face's Trainer on a tiny Llama: `hf_trainer.py ddp|fsdp1|fsdp2 [bug]`."""

import sys

import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainerCallback, TrainingArguments

SHARDING = {
    "ddp": {},
    "fsdp1": {"fsdp": True, "fsdp_config": {"version": 1, "state_dict_type": "SHARDED_STATE_DICT"}},
    "fsdp2": {"fsdp": True, "fsdp_config": {"version": 2}},
}


class EvaluateOnFirstRank(TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        control.should_evaluate = state.is_world_process_zero and state.global_step == 1


data = [{"input_ids": torch.arange(8), "labels": torch.arange(8)}] * 16
sizes = {"vocab_size": 16, "hidden_size": 16, "intermediate_size": 16}
model = LlamaForCausalLM(LlamaConfig(**sizes, num_hidden_layers=2, num_attention_heads=2))
arguments = TrainingArguments(
    f"trainer-{sys.argv[1]}",
    max_steps=3,
    per_device_train_batch_size=2,
    gradient_accumulation_steps=2,
    eval_strategy="steps",
    eval_steps=2,
    save_steps=2,
    report_to=[],
    disable_tqdm=True,
    **SHARDING[sys.argv[1]],
)
trainer = Trainer(model, arguments, train_dataset=data, eval_dataset=data)
if sys.argv[1:] == ["ddp", "bug"]:
    trainer.add_callback(EvaluateOnFirstRank())
trainer.train()
if "bug" not in sys.argv or trainer.is_world_process_zero():
    trainer.save_model()
torch.distributed.destroy_process_group()
