"""Categorical latents, as one-hot rows: (batch, units, classes). The decoder only ever sees hard samples."""

import math

import torch
from torch import Tensor

from latentry.components.distributions import Posterior, Prior, StandardPrior, as_uniform
from latentry.components.layers import Classes
from latentry.components.posteriors.base import PosteriorModule


def _one_hot(scores: Tensor) -> Tensor:
    return torch.zeros_like(scores).scatter_(-1, scores.argmax(-1, keepdim=True), 1.0)


class Categories(Posterior):
    def __init__(self, logits: Tensor, temperature: float) -> None:
        self.log_masses, self.temperature, self.device = logits.log_softmax(-1), temperature, logits.device
        super().__init__(logits.shape[:1], logits.shape[1:], validate_args=False)

    @property
    def mean(self) -> Tensor:
        return self.log_masses.exp()

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.mean)

    def from_noise(self, noise: Tensor) -> Tensor:
        """Return an exact Gumbel-max sample, with the gradient of the Gumbel-softmax (Jang et al. 2017)."""
        scores = self.log_masses - (-as_uniform(noise).log()).log()
        soft = (scores / self.temperature).softmax(-1)
        return _one_hot(scores.detach()) + (soft - soft.detach())

    def log_prob(self, value: Tensor) -> Tensor:
        return (value * self.log_masses).sum((-2, -1))

    def kl_per_unit(self) -> Tensor:
        return (self.mean * self.log_masses).sum(-1) + math.log(self.event_shape[-1])


class EvenCategories(StandardPrior):
    def __init__(self, shape: tuple[int, ...], device: torch.device) -> None:
        self.device = device
        super().__init__(event_shape=torch.Size(shape), validate_args=False)

    def log_prob(self, value: Tensor) -> Tensor:
        return -math.log(self.event_shape[-1]) * value.sum((-2, -1))

    def generate(self, count: int, generator: torch.Generator) -> Tensor:
        return _one_hot(torch.rand(count, *self.event_shape, generator=generator)).to(self.device)


class CategoricalPosterior(PosteriorModule):
    needs = ("network.vector",)
    unit_axis = 1
    objective_params, temperature = ("temperature",), 1.0
    real, reparameterised, takes_score_function = False, False, True

    def __init__(self, latent_size: int, classes: Classes = 16) -> None:
        super().__init__()
        self.position_shape, self.parameters_per_latent = (latent_size, classes), classes

    def forward(self, encoded: Tensor) -> Posterior:
        return Categories(encoded.unflatten(1, self.position_shape), self.temperature)

    def standard_prior(self, shape: tuple[int, ...], device: torch.device) -> Prior:
        return EvenCategories(shape, device)

    def embed(self, z: Tensor) -> Tensor:
        return z.flatten(1)
