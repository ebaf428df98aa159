"""Trains a small model with accelerate, on GPUs where there are any."""

import torch
from accelerate import Accelerator

accelerator = Accelerator(cpu=not torch.cuda.is_available())
model = torch.nn.Linear(8, 1)
model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=0.1))
for _ in range(5):
    optimizer.zero_grad()
    accelerator.backward(model(torch.randn(16, 8, device=accelerator.device)).square().mean())
    optimizer.step()
weights = sum(parameter.sum().item() for parameter in model.parameters())
print(f"rank {accelerator.process_index} of {accelerator.num_processes}: weights {weights:.6f}\n", end="")
accelerator.end_training()
