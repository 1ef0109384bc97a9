"""An exponential posterior, whose standard prior is the exponential of mean 1."""

import torch
from torch import Tensor, distributions

from latentry.components.distributions import Joint, Posterior, Prior, StandardPrior
from latentry.components.posteriors.base import PosteriorModule
from latentry.components.posteriors.factorised import Factorised


class StandardExponential(Joint, StandardPrior):
    def __init__(self, shape: tuple[int, ...], device: torch.device) -> None:
        super().__init__(distributions.Exponential(torch.ones(shape, device=device), validate_args=False), len(shape))

    def generate(self, count: int, generator: torch.Generator) -> Tensor:
        return torch.empty(count, *self.event_shape).exponential_(generator=generator).to(self.mean.device)


class Exponential(Factorised):
    def __init__(self, log_mean: Tensor) -> None:
        self.log_mean = log_mean
        super().__init__(distributions.Exponential((-log_mean).exp(), validate_args=False))

    def kl_per_unit(self) -> Tensor:
        """Return the KL to the exponential of mean 1, which is mean - 1 - log mean."""
        return (self.mean - 1 - self.log_mean).flatten(1)


class ExponentialPosterior(PosteriorModule):
    needs = ("network.vector",)
    parameters_per_latent = 1
    real, takes_score_function = False, True

    def forward(self, encoded: Tensor) -> Posterior:
        return Exponential(encoded)

    def standard_prior(self, shape: tuple[int, ...], device: torch.device) -> Prior:
        return StandardExponential(shape, device)
