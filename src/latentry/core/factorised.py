"""Continuous posteriors whose units are independent."""

import math
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor, distributions
from torch.distributions import Distribution, Normal

from latentry.core.latent import (
    HALF_LOG_TAU,
    Draw,
    Joint,
    Posterior,
    PosteriorPart,
    Prior,
    StandardNormal,
    StandardPrior,
)


def as_uniform(noise: Tensor) -> Tensor:
    """Standard normal noise as uniform noise, strictly between 0 and 1."""
    return (0.5 + 0.5 * torch.erf(noise / math.sqrt(2))).clamp(1e-7, 1 - 1e-7)


class Factorised(Joint, Posterior):  # type: ignore[override]
    """A torch distribution for each unit, (batch, *event), drawn through its inverse CDF."""

    values = 2  # from the encoder for each unit: the constructor's arguments
    covers_prior = True
    standard_prior: Callable[..., Prior] = StandardNormal

    def __init__(self, base: Distribution) -> None:
        super().__init__(base, len(base.batch_shape) - 1)

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return self.mean.device

    def from_noise(self, noise: Tensor) -> Tensor:
        return self.base_dist.icdf(as_uniform(noise))

    def kl_per_unit(self) -> Tensor:
        """To N(0, 1): E z^2 / 2 + log(2 pi) / 2 - entropy."""
        return (0.5 * (self.mean.square() + self.variance) + HALF_LOG_TAU - self.base_dist.entropy()).flatten(1)


class DiagonalGaussian(Factorised):
    """N(mean, diag(exp(log_variance)))."""

    def __init__(self, mean: Tensor, log_variance: Tensor) -> None:
        self.log_variance, self.spread = log_variance, (0.5 * log_variance).exp()
        super().__init__(Normal(mean, self.spread, validate_args=False))

    def from_noise(self, noise: Tensor) -> Tensor:
        return torch.addcmul(self.mean, self.spread, noise)

    def draw(self, noise: Tensor, prior: Prior) -> Draw:
        draw = super().draw(noise, prior)
        if not torch.is_grad_enabled():  # from the noise, which is exact however narrow q is
            draw.log_q = gaussian_log_q(noise, self.log_variance).flatten(2).sum(2)
        return draw

    def kl_per_unit(self) -> Tensor:
        return gaussian_kl(self.mean, self.spread, self.log_variance).flatten(1)


def gaussian_log_q(noise: Tensor, log_variance: Tensor) -> Tensor:
    return -0.5 * (noise.square() + log_variance) - HALF_LOG_TAU


def gaussian_kl(mean: Tensor, spread: Tensor, log_variance: Tensor) -> Tensor:
    """To N(0, 1), in nats."""
    return 0.5 * (mean.square() + spread.square() - 1 - log_variance)


class Uniform(Factorised):
    """Flat on an interval, with the mean and variance given."""

    covers_prior = False

    def __init__(self, mean: Tensor, log_variance: Tensor) -> None:
        self.middle, self.half = mean, math.sqrt(3) * (0.5 * log_variance.clamp(min=-20)).exp()
        super().__init__(distributions.Uniform(mean - self.half, mean + self.half, validate_args=False))

    def from_noise(self, noise: Tensor) -> Tensor:
        return self.middle + self.half * torch.erf(noise / math.sqrt(2))

    def log_prob(self, value: Tensor) -> Tensor:
        """Both ends count as inside, since a draw can round to either."""
        inside = (self.base_dist.low <= value) & (value <= self.base_dist.high)
        return torch.where(inside, -(2 * self.half).log(), -math.inf).flatten(-len(self.event_shape)).sum(-1)


class StandardExponential(Joint, StandardPrior):
    def __init__(self, shape: tuple[int, ...], device: torch.device) -> None:
        super().__init__(distributions.Exponential(torch.ones(shape, device=device), validate_args=False), len(shape))

    def generate(self, count: int, generator: torch.Generator) -> Tensor:
        return torch.empty(count, *self.event_shape).exponential_(generator=generator).to(self.mean.device)


class Exponential(Factorised):
    values, standard_prior = 1, StandardExponential

    def __init__(self, log_mean: Tensor) -> None:
        self.log_mean = log_mean
        super().__init__(distributions.Exponential((-log_mean).exp(), validate_args=False))

    def kl_per_unit(self) -> Tensor:
        """To the exponential of mean 1: mean - 1 - log mean."""
        return (self.mean - 1 - self.log_mean).flatten(1)


class FactorisedPart(PosteriorPart):
    def __init__(self, kind: type[Factorised], size: int) -> None:
        super().__init__()
        self.kind, self.shape, self.encoded, self.covers_prior = kind, (size,), kind.values * size, kind.covers_prior

    def forward(self, encoded: Tensor) -> Posterior:
        return self.kind(*encoded.chunk(self.kind.values, 1))  # type: ignore[arg-type]

    def standard_prior(self, shape: tuple[int, ...], device: torch.device) -> Prior:
        return _once(self.kind.standard_prior, shape, device)


@cache
def _once(kind: Callable[..., Prior], shape: tuple[int, ...], device: torch.device) -> Prior:
    """Making it anew would cost a small model 2% of each step."""
    return kind(shape, device)
