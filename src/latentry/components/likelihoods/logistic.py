"""A discretised logistic, which gives a mass to each of a pixel value's 256 levels."""

from typing import ClassVar

import torch
from torch import Tensor
from torch.distributions import Distribution, Independent, constraints

from latentry.components.likelihoods.base import Likelihood


def log_sigmoid(t: Tensor) -> Tensor:
    """Compute min(t, 0) + log sigmoid(|t|). torch's own goes through log1p, which is ten times as slow on some CPUs."""
    size = t.abs()
    return (t - size) / 2 + size.sigmoid().log()


class DiscretisedLogistic(Distribution):
    """A logistic's mass in each of 256 bins centred on 0, 1/255, ..., 1. The end bins take the tails."""

    arg_constraints: ClassVar = {}
    support = constraints.unit_interval

    def __init__(self, centre: Tensor, log_scale: Tensor) -> None:
        self.centre, self.log_scale = centre, log_scale
        super().__init__(centre.shape, validate_args=False)

    @property
    def mean(self) -> Tensor:
        """Return the logistic's centre, within the pixel range."""
        return self.centre.clamp(0, 1)

    def sample(self, sample_shape: torch.Size = torch.Size()) -> Tensor:  # type: ignore[override]  # noqa: B008
        uniform = torch.rand(torch.Size(sample_shape) + self.batch_shape + self.event_shape, device=self.centre.device)
        return ((self.centre + self.log_scale.exp() * uniform.logit()).clamp(0, 1) * 255).round().detach() / 255

    def log_prob(self, value: Tensor) -> Tensor:
        # sigmoid(b) - sigmoid(a) = sigmoid(b) * sigmoid(-a) * (1 - exp(a - b)), which is exact far into the tails.
        level = (value * 255).round()
        width = (-self.log_scale).exp() / 255
        middle = (level - 255 * self.centre) * width
        below_top, above_bottom = level < 255, level > 0
        return (
            log_sigmoid(middle + width / 2) * below_top
            + log_sigmoid(width / 2 - middle) * above_bottom
            + (-torch.expm1(-width)).log() * (below_top & above_bottom)
        )


def logistic_of(centre: Tensor, log_scale: Tensor) -> DiscretisedLogistic:
    return DiscretisedLogistic((centre + 1) / 2, log_scale.clamp(-8, 4))


class Logistic(Likelihood):
    """A centre and a scale for each pixel value."""

    measure, binary_pixels = "mass", False
    parameters_per_value = 2

    def forward(self, output: Tensor) -> Distribution:
        return Independent(logistic_of(*output.chunk(2, -3)), 3, validate_args=False)

    def output_for(self, mean_image: Tensor) -> Tensor:
        return torch.cat([2 * mean_image - 1, torch.full_like(mean_image, -2.0)])
