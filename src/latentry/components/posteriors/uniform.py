"""A posterior that is flat on an interval."""

import math

import torch
from torch import Tensor, distributions

from latentry.components.distributions import Posterior
from latentry.components.posteriors.base import PosteriorModule
from latentry.components.posteriors.factorised import Factorised


class Uniform(Factorised):
    """A flat distribution on an interval, with the mean and variance given."""

    def __init__(self, mean: Tensor, log_variance: Tensor) -> None:
        self.middle, self.half = mean, math.sqrt(3) * (0.5 * log_variance.clamp(min=-20)).exp()
        super().__init__(distributions.Uniform(mean - self.half, mean + self.half, validate_args=False))

    def from_noise(self, noise: Tensor) -> Tensor:
        return self.middle + self.half * torch.erf(noise / math.sqrt(2))

    def log_prob(self, value: Tensor) -> Tensor:
        """Return the log-density. Both ends count as inside, since a sample can round to either."""
        inside = (self.base_dist.low <= value) & (value <= self.base_dist.high)
        return torch.where(inside, -(2 * self.half).log(), -math.inf).flatten(-len(self.event_shape)).sum(-1)


class UniformPosterior(PosteriorModule):
    needs = ("network.vector",)
    bounded_support = True

    def forward(self, encoded: Tensor) -> Posterior:
        return Uniform(*encoded.chunk(2, 1))
