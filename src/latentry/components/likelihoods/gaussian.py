"""A Gaussian density for each pixel value."""

import math
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, distributions, nn
from torch.distributions import Distribution, Independent

from latentry.components.likelihoods.base import Likelihood


class Gaussian(Likelihood):
    """A density over pixels in [0, 1], with one standard deviation: `pixel_scale`, or learned if that is None."""

    measure, binary_pixels = "density", False
    # Below the standard deviation of rounding to 256 levels, a density on those levels would grow without bound.
    LOG_FLOOR = math.log(1 / 255 / math.sqrt(12))
    # Adam moves a parameter by about the learning rate per step, too slowly for a log scale that starts far off.
    PACE = 10

    def __init__(self, pixel_scale: Annotated[float, Field(ge=0.002, le=10)] | None = None) -> None:
        super().__init__()
        start = torch.tensor(math.log(pixel_scale or 0.2) / self.PACE)
        self.log_scale = nn.Parameter(start, requires_grad=pixel_scale is None)

    def start_at(self, error: float) -> None:
        if self.log_scale.requires_grad:
            self.log_scale.data.fill_(math.log(error) / self.PACE)

    @property
    def scale(self) -> Tensor:
        return (self.log_scale * self.PACE).clamp(min=self.LOG_FLOOR).exp()

    def forward(self, output: Tensor) -> Distribution:
        each = distributions.Normal((output + 1) / 2, self.scale, validate_args=False)
        return Independent(each, 3, validate_args=False)

    def output_for(self, mean_image: Tensor) -> Tensor:
        return 2 * mean_image - 1
