"""The plain VAE's posterior: a Gaussian with a diagonal covariance."""

from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution, Normal

from latentry.components.distributions import HALF_LOG_TAU, Posterior, PosteriorSample
from latentry.components.posteriors.base import PosteriorModule
from latentry.components.posteriors.factorised import Factorised


class DiagonalGaussian(Factorised):
    """The distribution N(mean, diag(exp(log_variance)))."""

    def __init__(self, mean: Tensor, log_variance: Tensor) -> None:
        self.log_variance, self.scale = log_variance, (0.5 * log_variance).exp()
        super().__init__(Normal(mean, self.scale, validate_args=False))

    def from_noise(self, noise: Tensor) -> Tensor:
        return torch.addcmul(self.mean, self.scale, noise)

    def sample_with(self, noise: Tensor, prior: Distribution) -> PosteriorSample:
        sample = super().sample_with(noise, prior)
        if not torch.is_grad_enabled():  # from the noise, which is exact however narrow q is
            sample.log_q = gaussian_log_q(noise, self.log_variance).flatten(2).sum(2)
        return sample

    def kl_per_unit(self) -> Tensor:
        return gaussian_kl(self.mean, self.scale, self.log_variance).flatten(1)


def gaussian_log_q(noise: Tensor, log_variance: Tensor) -> Tensor:
    return -0.5 * (noise.square() + log_variance) - HALF_LOG_TAU


class _Kl(torch.autograd.Function):
    """The Gaussian KL with a gradient of its own, for which autograd would take twice as many passes."""

    @staticmethod
    def forward(ctx: Any, mean: Tensor, scale: Tensor, log_variance: Tensor) -> Tensor:
        ctx.save_for_backward(mean, scale)
        return (mean * mean).addcmul_(scale, scale).sub_(1).sub_(log_variance).mul_(0.5)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        mean, scale = ctx.saved_tensors
        return upstream * mean, upstream * scale, upstream * -0.5


def gaussian_kl(mean: Tensor, scale: Tensor, log_variance: Tensor) -> Tensor:
    """Return the KL to N(0, 1), in nats."""
    return _Kl.apply(mean, scale, log_variance)


class GaussianPosterior(PosteriorModule):
    diagonal_gaussian = takes_score_function = True

    def forward(self, encoded: Tensor) -> Posterior:
        return DiagonalGaussian(*encoded.chunk(2, 1))
