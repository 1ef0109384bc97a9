"""The distributions over latents, and a posterior sample with what it costs.

A latent is (batch, *event). A posterior gives it as a function of standard normal noise of the same shape, so that
training and evaluation own their random streams. Noise may have further axes in front, for several samples.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from typing import ClassVar

import torch
from torch import Tensor
from torch.distributions import Distribution, Independent, Normal, kl_divergence

HALF_LOG_TAU = 0.5 * math.log(math.tau)
MOMENT_SAMPLES = 16


class Prior(Distribution):
    """A p(z) that samples from a given generator, and may know its KL. It needs `log_prob` and `generate`."""

    arg_constraints: ClassVar = {}

    def generate(self, count: int, generator: torch.Generator) -> Tensor:
        """Sample `count` latents, from a generator on the CPU."""
        raise NotImplementedError

    def kl_from(self, q: "Posterior") -> Tensor | None:
        """Return KL(q || p) for each unit, as (batch, units), where it has a closed form."""
        return None

    @torch.no_grad()
    def sample(self, sample_shape: torch.Size = torch.Size()) -> Tensor:  # type: ignore[override]  # noqa: B008
        shape = torch.Size(sample_shape)
        return self.generate(shape.numel(), torch.default_generator).reshape(shape + self.event_shape)


class Posterior(Distribution):
    """The distribution q(z|x). A subclass needs `device`, `from_noise` and `log_prob`."""

    arg_constraints: ClassVar = {}
    has_rsample = True
    device: torch.device

    def from_noise(self, noise: Tensor) -> Tensor:
        raise NotImplementedError

    def sample_with(self, noise: Tensor, prior: Distribution) -> "PosteriorSample":
        return PosteriorSample(self, prior, self.from_noise(noise))

    def kl_per_unit(self) -> Tensor | None:
        """Return the KL to its standard prior, as (batch, units), where it has a closed form."""
        return None

    def rsample(self, sample_shape: torch.Size = torch.Size()) -> Tensor:  # type: ignore[override]  # noqa: B008
        return self.from_noise(torch.randn(*sample_shape, *self.batch_shape, *self.event_shape, device=self.device))

    @property
    def plain(self) -> Distribution:
        """Return the distribution by whose type torch looks up a KL."""
        return self

    @property
    def centre(self) -> Tensor:
        """Return the latent that stands for an image, which is the one sampled with no noise."""
        return self.from_noise(torch.zeros(self.batch_shape + self.event_shape, device=self.device))

    @property
    def mean(self) -> Tensor:
        """Estimate the mean from a few fixed samples, as `variance` does the variance."""
        return self._fixed_samples.mean(0)

    @property
    def variance(self) -> Tensor:
        return self._fixed_samples.var(0, correction=0)

    @cached_property
    def _fixed_samples(self) -> Tensor:
        noise = _moment_noise(self.event_shape).to(self.device)
        return self.from_noise(noise.expand(-1, *self.batch_shape, *self.event_shape))


@cache
def _moment_noise(shape: torch.Size) -> Tensor:
    """Return fixed noise for estimating moments. It is cached, so that an exported graph holds it as a constant."""
    half = torch.randn(MOMENT_SAMPLES // 2, 1, *shape, generator=torch.Generator().manual_seed(0))
    return torch.cat([half, -half]) / half.square().mean(0).sqrt()


class PosteriorSample:
    """A sample of latents `z` from `q`, (samples, batch, *event), whose costs are computed when first asked for.

    A posterior that gets one of them on the way to `z` sets it.
    """

    def __init__(self, q: Posterior, prior: Distribution, z: Tensor) -> None:
        self.q, self.prior, self.z = q, prior, z
        self.extra_losses: dict[str, Tensor] = {}  # each (batch,). They are not nats
        self.decoded: Tensor | None = None  # the decoder's output, if sampling gave that too
        self.conditionals: tuple[Tensor, Tensor] | None = None  # each unit's mean and scale, given the levels above

    @cached_property
    def log_q(self) -> Tensor:
        return self.q.log_prob(self.z)

    @cached_property
    def log_ratio(self) -> Tensor:
        """Return log p(z) - log q(z|x), as (samples, batch)."""
        return self.prior.log_prob(self.z) - self.log_q

    @cached_property
    def unit_kl(self) -> Tensor | None:
        """Return the KL as (batch, units), if it has a closed form that splits by unit."""
        if isinstance(self.prior, Prior):
            return self.prior.kl_from(self.q)
        return registered_unit_kl(self.q.plain, self.prior.base_dist) if isinstance(self.prior, Independent) else None

    @property
    def kl(self) -> Tensor:
        """Return each image's KL, in closed form where there is one, and otherwise sampled."""
        if self.unit_kl is not None:
            return self.unit_kl.sum(1)
        with suppress(NotImplementedError):
            return kl_divergence(self.q.plain, self.prior)
        return -self.log_ratio.mean(0)


def registered_unit_kl(q: Distribution, unit_prior: Distribution) -> Tensor | None:
    """Look up each unit's KL in torch's table, which a user can add to with `torch.distributions.register_kl`."""
    if isinstance(q, Independent) and not (q.base_dist.event_shape or unit_prior.event_shape):
        with suppress(NotImplementedError):
            return kl_divergence(q.base_dist, unit_prior).flatten(1)
    return None


class Joint(Independent):
    """An Independent distribution for subclasses with their own constructors.

    It skips validation, which waits for the device.
    """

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
        """Return the log-density of latents, which can also be those of a crop."""
        return (-0.5 * value.square() - HALF_LOG_TAU).flatten(-len(self.event_shape)).sum(-1)

    def generate(self, count: int, generator: torch.Generator) -> Tensor:
        return torch.randn(count, *self.event_shape, generator=generator).to(self.mean.device)


def as_uniform(noise: Tensor) -> Tensor:
    """Turn standard normal noise into uniform noise, strictly between 0 and 1."""
    return (0.5 + 0.5 * torch.erf(noise / math.sqrt(2))).clamp(1e-7, 1 - 1e-7)


def with_event_dims(distribution: Distribution, count: int) -> Distribution:
    """Turn a distribution for each value, such as a bare Normal, into one over whole latents or images."""
    missing = count - len(distribution.event_shape)
    return Independent(distribution, missing, validate_args=False) if missing > 0 else distribution


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed torch's global generators within the block, and restore them afterwards."""
    gpu = device if device and device.type != "cpu" else None
    with torch.random.fork_rng([gpu] if gpu else [], device_type=gpu.type if gpu else "cuda"):
        (torch if gpu else torch.default_generator).manual_seed(seed)
        yield


@contextmanager
def unvalidated() -> Iterator[None]:
    """Turn off torch's checks of distributions, which wait for the device and would raise on a NaN."""
    try:
        Normal(0.0, -1.0)
        validating = False
    except ValueError:
        validating = True
    Distribution.set_default_validate_args(False)
    try:
        yield
    finally:
        Distribution.set_default_validate_args(validating)
