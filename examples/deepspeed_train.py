"""Trains a small model with DeepSpeed, on GPUs where there are any."""

import deepspeed
import torch

model = torch.nn.Linear(8, 1)
engine, *_ = deepspeed.initialize(
    model=model,
    optimizer=torch.optim.SGD(model.parameters(), lr=0.1),
    config={"train_micro_batch_size_per_gpu": 16},
)
for _ in range(5):
    engine.backward(engine(torch.randn(16, 8, device=engine.device)).square().mean())
    engine.step()
weights = sum(parameter.sum().item() for parameter in model.parameters())
print(f"rank {engine.global_rank} of {engine.world_size}: weights {weights:.6f}\n", end="")
torch.distributed.destroy_process_group()
