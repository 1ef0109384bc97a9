"""The diagonal Gaussian posterior q(z|x) and the standard normal prior p(z). Latents have shape (batch, *event)."""

import torch
from torch import Tensor
from torch.distributions import Distribution, Independent, Normal


class DiagonalGaussian(Independent):
    """N(mean, diag(exp(log_variance))) over every axis but the first."""

    def __init__(self, mean: Tensor, log_variance: Tensor) -> None:
        self.log_variance = log_variance
        self.spread = (0.5 * log_variance).exp()
        # Validation would wait for the device inside a training step.
        super().__init__(Normal(mean, self.spread, validate_args=False), mean.dim() - 1, validate_args=False)

    def expand(self, batch_shape: torch.Size, _instance: None = None) -> Distribution:  # type: ignore[override]
        return Independent(self.base_dist, len(self.event_shape)).expand(batch_shape)

    def from_noise(self, noise: Tensor) -> Tensor:
        """The reparameterised sample z = mean + spread * noise, for standard normal noise (..., batch, *event)."""
        return torch.addcmul(self.mean, self.spread, noise)

    def log_prior_ratio(self, noise: Tensor) -> Tensor:
        """log p(z) - log q(z|x) at `from_noise(noise)`, for the standard normal p, as (..., batch)."""
        each = noise.square() - self.from_noise(noise).square() + self.log_variance
        return 0.5 * each.flatten(-len(self.event_shape)).sum(-1)

    def kl_per_unit(self) -> Tensor:
        """KL(q || N(0, I)) = (mean^2 + variance - 1 - log variance) / 2, as (batch, units), in nats."""
        return 0.5 * (self.mean.square() + self.spread.square() - 1 - self.log_variance).flatten(1)


def standard_normal(event_shape: tuple[int, ...], device: torch.device) -> Distribution:
    zeros = torch.zeros(event_shape, device=device)
    return Independent(Normal(zeros, torch.ones_like(zeros)), len(event_shape))
