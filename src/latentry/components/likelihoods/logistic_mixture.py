"""A mixture of discretised logistics for each pixel value (Salimans et al. 2017)."""

import torch
from torch import Tensor
from torch.distributions import Categorical, Distribution, Independent, MixtureSameFamily

from latentry.components.likelihoods.base import Likelihood
from latentry.components.likelihoods.logistic import logistic_of

MODES = 5


class LogisticMixture(Likelihood):
    """A weight, a centre and a scale for each of five logistics."""

    measure, binary_pixels = "mass", False
    parameters_per_value = widest = 3 * MODES

    def forward(self, output: Tensor) -> Distribution:
        weight, centre, log_scale = output.unflatten(-3, (3, MODES, -1)).movedim(-4, -1).unbind(-5)
        chosen = Categorical(logits=weight, validate_args=False)
        mixture = MixtureSameFamily(chosen, logistic_of(centre, log_scale), validate_args=False)
        return Independent(mixture, 3, validate_args=False)

    def output_for(self, mean_image: Tensor) -> Tensor:
        """Return an output whose centres start apart, since the logistics would otherwise stay alike."""
        centres = torch.cat([2 * mean_image - 1 + shift for shift in torch.linspace(-1, 1, MODES)])
        return torch.cat([torch.zeros_like(centres), centres, torch.full_like(centres, -2.0)])
