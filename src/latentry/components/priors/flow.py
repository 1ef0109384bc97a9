"""A masked autoregressive flow (Papamakarios et al. 2017) as the prior, as Chen et al. 2017 use it."""

from typing import Any

import torch
from torch import Tensor

from latentry.components.distributions import Prior
from latentry.components.flows import FlowSize, FlowSteps, transforms
from latentry.components.layers import LatentWidth
from latentry.components.posteriors.base import PosteriorModule
from latentry.components.priors.base import PriorModule


class FlowPrior(Prior):
    """The latents that `transform` takes to a standard normal."""

    def __init__(self, transform: Any, base: Prior) -> None:
        self.transform, self.base = transform, base
        super().__init__(event_shape=base.event_shape, validate_args=False)

    def log_prob(self, value: Tensor) -> Tensor:
        noise, log_determinant = self.transform.call_and_ladj(value)
        return self.base.log_prob(noise) + log_determinant

    def generate(self, count: int, generator: torch.Generator) -> Tensor:
        return self.transform.inv(self.base.generate(count, generator))


class Flow(PriorModule):
    needs = ("posterior.real", "network.vector")
    requirements = ("zuko",)

    def __init__(self, latent_size: FlowSize, flow_steps: FlowSteps = 2, latent_width: LatentWidth = 128) -> None:
        super().__init__()
        self.flow = transforms(latent_size, 0, flow_steps, latent_width)

    def forward(self, posterior: PosteriorModule, device: torch.device) -> Prior:
        return FlowPrior(self.flow(), posterior.standard_prior(posterior.position_shape, device))
