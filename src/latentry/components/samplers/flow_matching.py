"""Flow matching (Lipman et al. 2023): an MLP learns the velocity of straight paths from noise to latents."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from latentry.components.base import zeroed
from latentry.components.layers import dense_block
from latentry.components.samplers.base import Sampler

WIDTH, BLOCKS, FREQUENCIES = 256, 3, 8
MOST_STEPS, STEPS_PER_IMAGE = 4000, 2  # longer on few images, it would learn them by heart
BATCH_SIZE, LEARNING_RATE, WARMUP_STEPS, WEIGHT_DECAY = 256, 3e-3, 50, 0.05
SOLVER_STEPS = 10  # of the midpoint method


class FlowMatching(Sampler):
    needs = ("network.vector", "posterior.real")

    def __init__(self, latent_shape: tuple[int, ...], class_count: int) -> None:
        super().__init__()
        size = math.prod(latent_shape)
        self.first, self.classes = nn.Linear(size + 2 * FREQUENCIES, WIDTH), zeroed(nn.Embedding(class_count, WIDTH))
        self.blocks = nn.Sequential(*(dense_block(WIDTH) for _ in range(BLOCKS)))
        self.last = zeroed(nn.Linear(WIDTH, size))
        self.mean, self.std = nn.Buffer(torch.zeros(size)), nn.Buffer(torch.ones(size))

    def velocity(self, z: Tensor, time: Tensor, labels: Tensor) -> Tensor:
        """Predict the velocity at `time` (batch, 1), as a correction to that of a standard normal target."""
        angles = time * torch.arange(1, FREQUENCIES + 1, device=z.device) * math.pi / 2
        hidden = self.first(torch.cat([z, angles.sin(), angles.cos()], 1)) + self.classes(labels)
        return z * (2 * time - 1) / (time**2 + (1 - time) ** 2) + self.last(self.blocks(hidden))

    @torch.enable_grad()
    def fit(self, latents: Tensor, labels: Tensor) -> None:
        steps, rows = min(MOST_STEPS, STEPS_PER_IMAGE * len(labels)), latents.flatten(0, 1)
        self.mean.copy_(rows.mean(0))
        self.std.copy_(rows.std(0).clamp(min=1e-6))
        rows, labels = (rows - self.mean) / self.std, labels.repeat(len(latents))
        optimiser = torch.optim.AdamW(self.parameters(), weight_decay=WEIGHT_DECAY, fused=rows.is_cpu)
        for step in range(steps):
            optimiser.param_groups[0]["lr"] = LEARNING_RATE * min((step + 1) / WARMUP_STEPS, 1 - step / steps)
            chosen = torch.randint(len(rows), (BATCH_SIZE,), device=rows.device)
            z = rows[chosen]
            noise, time = torch.randn_like(z), torch.rand(BATCH_SIZE, 1, device=z.device)
            optimiser.zero_grad()
            F.mse_loss(self.velocity(noise.lerp(z, time), time, labels[chosen]), z - noise).backward()
            optimiser.step()

    def forward(self, noise: Tensor, labels: Tensor) -> Tensor:
        z, ones, length = noise, torch.ones_like(noise[:, :1]), 1 / SOLVER_STEPS
        for step in range(SOLVER_STEPS):
            middle = z + length / 2 * self.velocity(z, ones * (step * length), labels)
            z = z + length * self.velocity(middle, ones * ((step + 0.5) * length), labels)
        return z * self.std + self.mean
