"""Likelihoods that give a mass to each of a pixel value's 256 levels: 0, 1/255, ..., 1."""

import math
from typing import ClassVar

import torch
from torch import Tensor
from torch.distributions import Categorical, Distribution, Independent, MixtureSameFamily, constraints

from latentry.core.likelihoods import Likelihood
from latentry.nets.base import Linear

COMPONENTS = 5


def log_sigmoid(t: Tensor) -> Tensor:
    """min(t, 0) + log sigmoid(|t|). torch's own goes through log1p, which is ten times as slow on some CPUs."""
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
        """The picture: the logistic's centre, within the pixel range."""
        return self.centre.clamp(0, 1)

    def sample(self, sample_shape: torch.Size = torch.Size()) -> Tensor:  # type: ignore[override]  # noqa: B008
        uniform = torch.rand(self._extended_shape(sample_shape), device=self.centre.device)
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


def _logistic(centre: Tensor, log_scale: Tensor) -> DiscretisedLogistic:
    return DiscretisedLogistic((centre + 1) / 2, log_scale.clamp(-8, 4))


class Logistic(Likelihood):
    """A centre and a scale for each pixel value."""

    values = 2

    def distribution(self, output: Tensor) -> Distribution:
        return Independent(_logistic(*output.chunk(2, -3)), 3, validate_args=False)

    def output_for(self, mean_image: Tensor) -> Tensor:
        return torch.cat([2 * mean_image - 1, torch.full_like(mean_image, -2.0)])


class LogisticMixture(Likelihood):
    """A weight, a centre and a scale for each of five logistics (Salimans et al. 2017)."""

    values = widest = 3 * COMPONENTS

    def distribution(self, output: Tensor) -> Distribution:
        weight, centre, log_scale = output.unflatten(-3, (3, COMPONENTS, -1)).movedim(-4, -1).unbind(-5)
        chosen = Categorical(logits=weight, validate_args=False)
        mixture = MixtureSameFamily(chosen, _logistic(centre, log_scale), validate_args=False)
        return Independent(mixture, 3, validate_args=False)

    def output_for(self, mean_image: Tensor) -> Tensor:
        """The centres start apart, or the components would stay alike."""
        centres = torch.cat([2 * mean_image - 1 + shift for shift in torch.linspace(-1, 1, COMPONENTS)])
        return torch.cat([torch.zeros_like(centres), centres, torch.full_like(centres, -2.0)])


class _Levels(Distribution):
    arg_constraints: ClassVar = {}
    support = constraints.unit_interval

    def __init__(self, logits: Tensor) -> None:
        self.log_masses = logits.log_softmax(-1)
        super().__init__(logits.shape[:-1], validate_args=False)

    @property
    def mean(self) -> Tensor:
        return (self.log_masses.exp() * torch.linspace(0, 1, 256, device=self.log_masses.device)).sum(-1)

    def sample(self, sample_shape: torch.Size = torch.Size()) -> Tensor:  # type: ignore[override]  # noqa: B008
        return Categorical(logits=self.log_masses).sample(sample_shape) / 255

    def log_prob(self, value: Tensor) -> Tensor:
        shape = torch.broadcast_shapes(value.shape, self.batch_shape)
        level = (value * 255).round().long().expand(shape)
        return self.log_masses.expand(*shape, -1).gather(-1, level[..., None])[..., 0]


class Softmax(Likelihood):
    """Any mass at each level. One matrix turns 16 decoder outputs into the 256 logits, to keep the decoder small."""

    values, widest = 16, 256

    def __init__(self) -> None:
        super().__init__()
        self.logits = Linear(self.values, 256)
        # It starts from smooth waves, so that a level learns from its neighbours, and from black and white alone.
        waves = (torch.linspace(0, math.pi, 256)[:, None] * torch.arange(1, self.values - 1)).cos()
        self.logits.weight.data = torch.cat([waves, 4 * torch.eye(256)[:, [0, -1]]], 1)

    def distribution(self, output: Tensor) -> Distribution:
        logits = self.logits(output.unflatten(-3, (self.values, -1)).movedim(-4, -1).contiguous())
        return Independent(_Levels(logits.float()), 3, validate_args=False)

    def output_for(self, mean_image: Tensor) -> Tensor:
        return torch.cat([2 - 4 * mean_image, torch.zeros_like(mean_image).repeat(self.values - 1, 1, 1)])
