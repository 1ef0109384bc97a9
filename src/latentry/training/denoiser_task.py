"""Training a denoiser on stored latents, as a task for the loop."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from latentry.models.denoiser import TIMESTEPS, Denoiser, unet_settings
from latentry.params.schema import Params

VALIDATION_SEED, VALIDATION_ROWS, VALIDATION_BATCH = 6, 1024, 64
PLACES_PER_BATCH, MOST_EPOCHS = 64 * 7 * 7, 40


class DenoiserTask:
    """Rows are (2, *latent_shape): the mean and the spread of q(z|x). Each visit draws a fresh latent from them."""

    names: tuple[str, ...] = ("loss",)

    def __init__(self, params: Params, train: np.ndarray, validation: np.ndarray, mean: float, std: float) -> None:
        self.data, self.mean, self.std = torch.from_numpy(train), mean, std
        own, self.row_values = params.denoiser, train[0].size
        self.batch_size = own.batch_size or min(max(4, PLACES_PER_BATCH // math.prod(train.shape[3:])), 64)
        self.visits = math.ceil(own.steps * self.batch_size / (len(train) * MOST_EPOCHS))
        self.validation = torch.from_numpy(validation[:VALIDATION_ROWS])
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(params.seed)
            self.denoiser = Denoiser(unet_settings(train.shape[2:], own.width, own.blocks))
        self.model: nn.Module = self.denoiser

    def inputs(self, rows: Tensor, generator: torch.Generator) -> tuple[Tensor, ...]:
        mean, spread = rows.unbind(1)
        draw, noise = torch.randn(2, *mean.shape, generator=generator, device=rows.device)
        time = torch.randint(TIMESTEPS, (len(rows),), generator=generator, device=rows.device)
        return (mean + spread * draw - self.mean) / self.std, noise, time

    def weights(self, progress: float) -> dict[str, float]:
        return {}

    def settled(self, progress: float) -> bool:
        return True

    def loss(self, weights: dict[str, Tensor], *inputs: Tensor) -> tuple[Tensor, Tensor]:
        error = self.denoiser.error(*inputs)
        return error.mean(), error.detach().sum(0, keepdim=True)

    @torch.no_grad()
    def validate(self) -> tuple[float, dict[str, float]]:
        generator, device = torch.Generator().manual_seed(VALIDATION_SEED), self.denoiser.signal.device
        batches = (self.inputs(rows, generator) for rows in self.validation.split(VALIDATION_BATCH))
        total = sum(float(self.denoiser.error(*(x.to(device) for x in batch)).sum()) for batch in batches)
        return total / len(self.validation), {"loss": total / len(self.validation)}
