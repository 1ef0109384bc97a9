"""A categorical distribution over each pixel value's 256 levels."""

import math
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.distributions import Categorical, Distribution, Independent, constraints

from latentry.components.likelihoods.base import Likelihood

FEATURES = 16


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
    """A likelihood with any mass at each level. One matrix turns 16 decoder outputs into the 256 logits."""

    measure, binary_pixels = "mass", False
    parameters_per_value, widest = FEATURES, 256

    def __init__(self) -> None:
        super().__init__()
        self.logits = nn.Linear(FEATURES, 256)
        # It starts from smooth waves, so that a level learns from its neighbours, and from black and white alone.
        waves = (torch.linspace(0, math.pi, 256)[:, None] * torch.arange(1, FEATURES - 1)).cos()
        self.logits.weight.data = torch.cat([waves, 4 * torch.eye(256)[:, [0, -1]]], 1)

    def forward(self, output: Tensor) -> Distribution:
        logits = self.logits(output.unflatten(-3, (FEATURES, -1)).movedim(-4, -1).contiguous())
        return Independent(_Levels(logits.float()), 3, validate_args=False)

    def output_for(self, mean_image: Tensor) -> Tensor:
        return torch.cat([2 - 4 * mean_image, torch.zeros_like(mean_image).repeat(FEATURES - 1, 1, 1)])
