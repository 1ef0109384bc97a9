"""What a VAE asks of its posterior and its prior. A part holds the weights, and gives a distribution.

A latent is (batch, *event). A posterior draws it as a function of standard normal noise of the same shape, so that
training and evaluation own their random streams. Noise may have further axes in front, for several samples.
"""

import math
from functools import cached_property
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.distributions import Distribution, Independent, Normal

from latentry.nets.base import Network

HALF_LOG_TAU = 0.5 * math.log(math.tau)
MOMENT_DRAWS = 16


class Prior(Distribution):
    """p(z). It needs `log_prob` and `generate`."""

    arg_constraints: ClassVar = {}

    def generate(self, count: int, generator: torch.Generator) -> Tensor:
        """`count` latents, from a generator on the CPU."""
        raise NotImplementedError

    def kl_from(self, q: "Posterior") -> Tensor | None:
        """KL(q || p) for each unit, as (batch, units), where it has a closed form."""
        return None

    @torch.no_grad()
    def sample(self, sample_shape: torch.Size = torch.Size()) -> Tensor:  # type: ignore[override]  # noqa: B008
        shape = torch.Size(sample_shape)
        return self.generate(shape.numel(), torch.default_generator).reshape(shape + self.event_shape)


class Posterior(Distribution):
    """q(z|x). It needs `device`, `from_noise` and `log_prob`."""

    arg_constraints: ClassVar = {}
    has_rsample = True
    device: torch.device

    def from_noise(self, noise: Tensor) -> Tensor:
        raise NotImplementedError

    def draw(self, noise: Tensor, prior: Prior) -> "Draw":
        return Draw(self, prior, self.from_noise(noise))

    def kl_per_unit(self) -> Tensor | None:
        """The KL to its part's standard prior, as (batch, units), where it has a closed form."""
        return None

    def rsample(self, sample_shape: torch.Size = torch.Size()) -> Tensor:  # type: ignore[override]  # noqa: B008
        return self.from_noise(torch.randn(self._extended_shape(sample_shape), device=self.device))

    @property
    def centre(self) -> Tensor:
        """The latent that stands for an image: the one drawn with no noise."""
        return self.from_noise(torch.zeros(self._extended_shape(), device=self.device))

    @property
    def mean(self) -> Tensor:
        """An estimate, as is `variance`, from a few fixed draws."""
        return self._fixed_draws.mean(0)

    @property
    def variance(self) -> Tensor:
        return self._fixed_draws.var(0, correction=0)

    @cached_property
    def _fixed_draws(self) -> Tensor:
        half = torch.randn(MOMENT_DRAWS // 2, 1, *self.event_shape, generator=torch.Generator().manual_seed(0))
        noise = torch.cat([half, -half]) / half.square().mean(0).sqrt()
        return self.from_noise(noise.to(self.device).expand(self._extended_shape((MOMENT_DRAWS,))))


class Draw:
    """Latents `z` from `q`, (samples, batch, *event), and what they cost. Each cost is worked out when first asked for.

    A posterior that gets one of them on the way to `z` sets it.
    """

    def __init__(self, q: Posterior, prior: Prior, z: Tensor) -> None:
        self.q, self.prior, self.z = q, prior, z
        self.named: dict[str, Tensor] = {}  # further terms of the loss, each (batch,). They are not nats

    @cached_property
    def log_q(self) -> Tensor:
        return self.q.log_prob(self.z)

    @cached_property
    def log_ratio(self) -> Tensor:
        """log p(z) - log q(z|x), as (samples, batch)."""
        return self.prior.log_prob(self.z) - self.log_q

    @cached_property
    def unit_kl(self) -> Tensor | None:
        """(batch, units), if the KL splits by unit."""
        return self.prior.kl_from(self.q)

    @property
    def kl(self) -> Tensor:
        """(batch,): in closed form where there is one, and otherwise sampled."""
        return -self.log_ratio.mean(0) if self.unit_kl is None else self.unit_kl.sum(1)


class Joint(Independent):
    """torch's Independent, for subclasses that have constructors of their own. Validation would wait for the device."""

    def __init__(self, base: Distribution, axes: int) -> None:
        super().__init__(base, axes, validate_args=False)

    def expand(self, batch_shape: torch.Size, _instance: None = None) -> Distribution:  # type: ignore[override]
        return Independent(self.base_dist, self.reinterpreted_batch_ndims).expand(batch_shape)


class StandardPrior(Prior):
    """The fixed prior of a kind of posterior, which knows its own KL to it."""

    def kl_from(self, q: Posterior) -> Tensor | None:
        return q.kl_per_unit()


class StandardNormal(Joint, StandardPrior):
    def __init__(self, shape: tuple[int, ...], device: torch.device) -> None:
        zeros = torch.zeros(shape, device=device)
        super().__init__(Normal(zeros, zeros + 1, validate_args=False), len(shape))

    def log_prob(self, value: Tensor) -> Tensor:
        """For the latents of a crop too."""
        return (-0.5 * value.square() - HALF_LOG_TAU).flatten(-len(self.event_shape)).sum(-1)

    def generate(self, count: int, generator: torch.Generator) -> Tensor:
        return torch.randn(count, *self.event_shape, generator=generator).to(self.mean.device)


class PosteriorPart(nn.Module):
    """It turns the encoder's output into q(z|x). Sizes are those at one place of a spatial latent."""

    shape: tuple[int, ...]  # of a latent
    encoded: int  # the values that it takes from the encoder
    unit_axis: int | None = None  # the axis of `shape` along which values make up one unit
    covers_prior = True  # whether q can reach every latent of the prior. If not, the NLL stays a bound at any K
    named: tuple[str, ...] = ()  # the keys of its draws' `named`

    def forward(self, encoded: Tensor) -> Posterior:
        raise NotImplementedError

    def standard_prior(self, shape: tuple[int, ...], device: torch.device) -> Prior:
        return StandardNormal(shape, device)

    def embed(self, z: Tensor) -> Tensor:
        """What the decoder is given for latents (batch, *event): as many values, on axis 1."""
        return z


class PriorPart(nn.Module):
    """This one gives the posterior's standard prior. Its subclasses learn theirs."""

    second_stage = False  # whether it is trained after the rest of the model

    def forward(self, network: Network, posterior: PosteriorPart, device: torch.device) -> Prior:
        return posterior.standard_prior(posterior.shape + network.places, device)

    def start_from(self, mean_image: Tensor) -> None:
        """Fit the untrained part to the data, where it can."""


def in_float32(like: Tensor) -> torch.autocast:
    """For matrix products that a density is read from."""
    return torch.autocast(like.device.type, enabled=False)
