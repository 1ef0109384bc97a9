"""Masked autoregressive transforms from zuko: as a prior, and as an inverse autoregressive flow on the posterior."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from latentry.core.factorised import DiagonalGaussian
from latentry.core.latent import Draw, Posterior, PosteriorPart, Prior, PriorPart
from latentry.nets.base import Network, zeroed


def _transforms(size: int, context: int, steps: int, width: int) -> nn.Module:
    """They start as the identity. Forwards they take one pass each, and backwards one for every unit."""
    validate = Distribution._validate_args
    import zuko

    Distribution.set_default_validate_args(validate)  # importing zuko turns torch's checks off for the whole program
    flow = zuko.flows.MAF(size, context, steps, hidden_features=(width, width), activation=nn.SiLU).transform
    for step in flow.transforms:
        zeroed(step.hyper[-1])
        step.hyper.register_forward_hook(_widen)
    return flow


def _widen(_module: nn.Module, _inputs: Any, output: Tensor) -> Tensor:
    """In bfloat16, a scale and its logarithm would not agree."""
    return output.float()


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


class FlowPart(PriorPart):
    """Papamakarios et al. 2017, as Chen et al. 2017 use it."""

    def __init__(self, size: int, steps: int, width: int) -> None:
        super().__init__()
        self.flow = _transforms(size, 0, steps, width)

    def forward(self, network: Network, posterior: PosteriorPart, device: torch.device) -> Prior:
        return FlowPrior(self.flow(), super().forward(network, posterior, device))


class FlowPosterior(Posterior):
    """A Gaussian's latents after `transform`."""

    def __init__(self, base: DiagonalGaussian, transform: Any) -> None:
        self.base, self.transform, self.device = base, transform, base.device
        super().__init__(base.batch_shape, base.event_shape, validate_args=False)

    def from_noise(self, noise: Tensor) -> Tensor:
        return self.transform(self.base.from_noise(noise))

    def draw(self, noise: Tensor, prior: Prior) -> Draw:
        start = self.base.draw(noise, prior)
        z, log_determinant = self.transform.call_and_ladj(start.z)
        draw = Draw(self, prior, z)
        draw.log_q = start.log_q - log_determinant
        return draw

    def log_prob(self, value: Tensor) -> Tensor:
        start = self.transform.inv(value)
        return self.base.log_prob(start) - self.transform.call_and_ladj(start)[1]


class Iaf(PosteriorPart):
    """Kingma et al. 2016. The encoder gives a Gaussian, and as many values again for the flow to read."""

    def __init__(self, size: int, steps: int, width: int) -> None:
        super().__init__()
        self.shape, self.encoded, self.flow = (size,), 4 * size, _transforms(size, 2 * size, steps, width)

    def forward(self, encoded: Tensor) -> Posterior:
        gaussian, context = encoded.chunk(2, 1)
        return FlowPosterior(DiagonalGaussian(*gaussian.chunk(2, 1)), self.flow(context))
