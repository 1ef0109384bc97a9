"""A Laplace density for each pixel value, whose negative logarithm is the L1 loss."""

import math

from torch import Tensor, distributions
from torch.distributions import Distribution, Independent

from latentry.components.likelihoods.gaussian import Gaussian


class Laplace(Gaussian):
    """A density over pixels in [0, 1], with one standard deviation: `pixel_scale`, or learned if that is None."""

    def forward(self, output: Tensor) -> Distribution:
        each = distributions.Laplace((output + 1) / 2, self.scale / math.sqrt(2), validate_args=False)
        return Independent(each, 3, validate_args=False)
