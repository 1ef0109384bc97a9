"""What the built-in posteriors with independent, continuous units share."""

import torch
from torch import Tensor
from torch.distributions import Distribution

from latentry.components.distributions import HALF_LOG_TAU, Joint, Posterior, as_uniform


class Factorised(Joint, Posterior):  # type: ignore[override]
    """A torch distribution for each unit, (batch, *event), sampled through its inverse CDF."""

    def __init__(self, base: Distribution) -> None:
        super().__init__(base, len(base.batch_shape) - 1)

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return self.mean.device

    def from_noise(self, noise: Tensor) -> Tensor:
        return self.base_dist.icdf(as_uniform(noise))

    def kl_per_unit(self) -> Tensor:
        """Return the KL to N(0, 1), which is E z^2 / 2 + log(2 pi) / 2 - entropy."""
        return (0.5 * (self.mean.square() + self.variance) + HALF_LOG_TAU - self.base_dist.entropy()).flatten(1)
