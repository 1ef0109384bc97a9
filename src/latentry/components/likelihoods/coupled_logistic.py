"""This likelihood is a mixture of discretised logistics whose channels are coupled (Salimans et al. 2017).

A pixel's colour has the mass p(red) p(green | red) p(blue | red, green) under each mode. Every factor sums to 1
over its 256 levels, so the product sums to 1 over all colours. Pixels are independent.

A channel's centre moves with the *errors* of the channels before it, not with their values. So the centres stay the
image, and the coupling can change without moving it.
"""

import math
from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor
from torch.distributions import Distribution, constraints

from latentry.components.likelihoods.base import Likelihood
from latentry.components.likelihoods.logistic import DiscretisedLogistic
from latentry.config.schema import Shape

IMAGE = (-3, -2, -1)
CHANNEL, MODE = -3, -4
LOG_SCALES = (-9.0, 3.0)
COUPLING_PACE = 0.3  # a coupling is a number near 1, so it should move more slowly than a log scale
FIRST_COUPLINGS = (0.9, 0.0, 0.9)  # green on red, blue on red, blue on green


class CoupledLogistics(Distribution):
    """Each argument is (..., modes, C, H, W), except that `log_weight` has one channel. Grey has no coupling."""

    arg_constraints: ClassVar = {}
    support = constraints.independent(constraints.unit_interval, 3)

    def __init__(self, centre: Tensor, log_scale: Tensor, coupling: Tensor | None, log_weight: Tensor) -> None:
        self.centre, self.log_scale, self.coupling, self.log_weight = centre, log_scale, coupling, log_weight
        super().__init__(centre.shape[:MODE], centre.shape[CHANNEL:], validate_args=False)

    @property
    def mean(self) -> Tensor:
        """Average the modes' centres by their weights, after clamping each to the pixel range."""
        return (self.log_weight.exp() * self.centre.clamp(0, 1)).sum(MODE).clamp(0, 1)

    def log_prob(self, value: Tensor) -> Tensor:
        return self.log_prob_by_pixel(value).sum(IMAGE)

    def log_prob_by_pixel(self, value: Tensor) -> Tensor:
        """Return the log probability of each pixel's colour, as (..., 1, H, W)."""
        value = value.unsqueeze(MODE)
        masses = self._given(value).log_prob(value).sum(CHANNEL, keepdim=True)
        if self.centre.shape[MODE] == 1:
            return masses.squeeze(MODE)
        return (masses + self.log_weight).logsumexp(MODE)

    @torch.no_grad()
    def sample(self, sample_shape: torch.Size = torch.Size()) -> Tensor:  # type: ignore[override]  # noqa: B008
        value = self.centre.new_zeros(*sample_shape, *self.centre.shape)
        for channel in range(value.shape[CHANNEL]):
            given = self._given(value)
            sampled = DiscretisedLogistic(given.centre.expand_as(value), given.log_scale).sample()
            value.select(CHANNEL, channel).copy_(sampled.select(CHANNEL, channel))
        gumbel = -torch.empty_like(value[..., :1, :, :]).exponential_().log()
        chosen = (self.log_weight + gumbel).argmax(MODE, keepdim=True)
        return value.take_along_dim(chosen, MODE).squeeze(MODE)

    def _given(self, value: Tensor) -> DiscretisedLogistic:
        """Return each channel's distribution, given the channels of `value` before it."""
        if self.coupling is None:
            return DiscretisedLogistic(self.centre, self.log_scale)
        red, green, _ = (value - self.centre.clamp(0, 1)).unbind(CHANNEL)
        green_on_red, blue_on_red, blue_on_green = self.coupling.unbind(CHANNEL)
        shifts = [torch.zeros_like(red), green_on_red * red, blue_on_red * red + blue_on_green * green]
        return DiscretisedLogistic(self.centre + torch.stack(shifts, CHANNEL), self.log_scale)


class CoupledLogistic(Likelihood):
    """The decoder gives each mode its centres, log scales, couplings if in colour, and weight if there are several.

    By default a grey pixel has three modes, since flat backgrounds need one of their own, and a colour pixel one.
    """

    measure, binary_pixels, independent_channels = "mass", False, False

    def __init__(self, image_shape: Shape, pixel_modes: Annotated[int, Field(ge=1, le=16)] | None = None) -> None:
        super().__init__()
        self.channels, self.scale = image_shape[0], math.exp(-2)
        self.modes = pixel_modes or (1 if self.channels == 3 else 3)
        self.parameters_per_value = self.widest = self.modes * (2 + (self.channels == 3) + (self.modes > 1))

    def start_at(self, error: float) -> None:
        self.scale = error

    def forward(self, output: Tensor) -> Distribution:
        centre, log_scale, *rest = output.float().unflatten(CHANNEL, (-1, self.modes, self.channels)).unbind(-5)
        coupling = COUPLING_PACE * rest.pop(0) if self.channels == 3 else None
        if rest:
            logits = rest[0].sum(CHANNEL, keepdim=True)
            log_weight = logits - logits.logsumexp(MODE, keepdim=True)
        else:
            log_weight = torch.zeros_like(centre[..., :1, :, :])
        return CoupledLogistics((centre + 1) / 2, log_scale.clamp(*LOG_SCALES), coupling, log_weight)

    def log_prob_by_pixel(self, output: Tensor, x: Tensor) -> Tensor:
        return self(output).log_prob_by_pixel(x).squeeze(CHANNEL)

    def output_for(self, mean_image: Tensor) -> Tensor:
        """Return parameters whose mean is `mean_image`. The modes differ in scale, or they would stay alike."""
        output = mean_image.new_zeros(self.parameters_per_value // self.modes, self.modes, *mean_image.shape)
        steps = torch.arange(self.modes, device=mean_image.device) - (self.modes - 1) / 2
        output[0] = 2 * mean_image - 1
        output[1] = math.log(self.scale) + 0.7 * steps[:, None, None, None]
        if self.modes > 2:
            output[0, 0] = -1.2  # one starts below black whatever the image, for backgrounds and the edges against them
        if self.channels == 3:
            output[1, :, 1:] -= 0.7  # given red, less of green and blue is left to explain
            output[2] = mean_image.new_tensor(FIRST_COUPLINGS)[:, None, None] / COUPLING_PACE
        return output.flatten(0, 2)
