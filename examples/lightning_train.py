"""Trains a small model with Lightning, on GPUs where there are any."""

import os

import lightning
import torch


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(8, 1)

    def training_step(self, batch):
        return self.layer(batch).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


devices = int(os.environ["LOCAL_WORLD_SIZE"])
trainer = lightning.Trainer(
    strategy="ddp",
    devices=devices,
    num_nodes=int(os.environ["WORLD_SIZE"]) // devices,
    max_epochs=1,
    barebones=True,
)
model = Model()
trainer.fit(model, torch.utils.data.DataLoader(torch.randn(256, 8), batch_size=16))
weights = sum(parameter.sum().item() for parameter in model.parameters())
print(f"rank {trainer.global_rank} of {trainer.world_size}: weights {weights:.6f}\n", end="")
