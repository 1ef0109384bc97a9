"""A posterior turns the encoder's output, (batch, parameters_per_latent * latent_size, *positions), into q(z|x).

`forward(encoded)` gives a torch distribution with `rsample` and `log_prob`.
"""

import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution, Independent, Normal

from latentry.components.base import Component
from latentry.components.distributions import (
    Posterior,
    Prior,
    StandardNormal,
    as_uniform,
    registered_unit_kl,
    seeded,
    with_event_dims,
)


class PosteriorModule(Component):
    latent_size: int  # it is given this once it is built
    parameters_per_latent = 2
    unit_axis: int | None = None  # the axis of a latent along which values make up one unit
    bounded_support: bool | None = None  # if q misses part of the prior, the NLL stays a bound. None asks q's `support`
    objective_params: tuple[str, ...] = ()  # that shape its gradients. Training sets them as attributes
    level_sizes: Sequence[int] = ()  # of a hierarchy: the units of each level, which lie in a latent top first

    real = True
    stochastic = True
    reparameterised = True
    diagonal_gaussian = False
    quantised = False
    takes_score_function = False

    @cached_property
    def position_shape(self) -> tuple[int, ...]:
        """Return the shape of a latent vector, or of a spatial latent at one position."""
        return (self.latent_size,)

    @cached_property
    def encoder_outputs(self) -> int:
        return self.parameters_per_latent * self.latent_size

    def latent_shape(self, positions: tuple[int, ...]) -> tuple[int, ...]:
        return self.position_shape + positions

    def distribution(self, encoded: Any) -> Posterior:
        q = self(encoded)
        return q if isinstance(q, Posterior) else GeneralPosterior(q, self, encoded)

    def standard_prior(self, shape: tuple[int, ...], device: torch.device) -> Prior:
        return _standard_normal(shape, device)

    def embed(self, z: Tensor) -> Tensor:
        """Return what the decoder is given for latents (batch, *event): as many values, on axis 1."""
        return z

    def skip_slices(self) -> list[slice]:
        """Return the slices of a latent that enter the decoder again, in turn, even without `model.skip`."""
        return []

    def by_position(self, unit_kl: Tensor, positions: tuple[int, ...]) -> list[Tensor]:
        """Return the KL of each unit, (batch, units), as maps (batch, rows, columns) that each cover the image."""
        return [unit_kl.view(len(unit_kl), -1, *(positions or (1, 1))).sum(1)]

    def extra_loss_weights(self) -> dict[str, float]:
        """Return the weights of the `extra_losses` of its samples."""
        return {}

    def diagnostics(self, posteriors: Iterable[Posterior], unit_kl: np.ndarray | None) -> dict[str, float]:
        """Compute metrics of its own, from the posteriors of a split's batches and the mean KL of each unit."""
        return kl_by("level", self.level_sizes, unit_kl)


def kl_by(name: str, sizes: Sequence[int], unit_kl: np.ndarray | None) -> dict[str, float]:
    """Return the KL of consecutive runs of units, numbered from 1."""
    runs = np.split(unit_kl, np.cumsum(sizes)[:-1]) if sizes and unit_kl is not None else []
    return {f"kl_{name}_{number}": float(units.sum()) for number, units in enumerate(runs, 1)}


@cache
def _standard_normal(shape: tuple[int, ...], device: torch.device) -> Prior:
    """Return a cached standard normal, since making it anew would cost a small model 2% of each step."""
    return StandardNormal(shape, device)


class GeneralPosterior(Posterior):
    """A posterior that makes any torch distribution a function of the noise: by its inverse CDF, or by seeding."""

    def __init__(self, q: Distribution, module: PosteriorModule, encoded: Tensor) -> None:
        self.q = with_event_dims(q, len(q.batch_shape + q.event_shape) - 1)
        self.module, self.encoded, self.device = module, encoded, encoded.device
        super().__init__(self.q.batch_shape, self.q.event_shape, validate_args=False)

    @property
    def plain(self) -> Distribution:
        return self.q

    def log_prob(self, value: Tensor) -> Tensor:
        return self.q.log_prob(value)

    def entropy(self) -> Tensor:
        return self.q.entropy()

    def kl_per_unit(self) -> Tensor | None:
        zero = self.encoded.new_zeros(())
        return registered_unit_kl(self.q, Normal(zero, zero + 1, validate_args=False))

    def from_noise(self, noise: Tensor) -> Tensor:
        if (z := self._through_inverse_cdf(noise)) is not None:
            return z
        if self.module.training:  # the loop seeds the global generator
            return self.q.rsample(noise.shape[: -1 - len(self.event_shape)])
        rows = noise.reshape(-1, *self.batch_shape, *self.event_shape).cpu()
        latents = []
        for encoded, seeds in zip(self.encoded.split(1), rows.unbind(1), strict=True):
            q = self.module(encoded)  # an image alone, so that its latents do not depend on its batch
            for seed in seeds:
                with seeded(zlib.crc32(seed.numpy().tobytes()), self.device):
                    latents.append(q.rsample()[0])
        return torch.stack(latents).unflatten(0, (-1, len(rows))).transpose(0, 1).reshape(noise.shape)

    @property
    def centre(self) -> Tensor:
        if isinstance(self.q, Independent) and isinstance(self.q.base_dist, Normal):
            return self.q.mean  # its inverse CDF needs erfinv, which ONNX lacks
        median = self._through_inverse_cdf(self.encoded.new_zeros(self.batch_shape + self.event_shape))
        return self.mean if median is None else median

    @property
    def mean(self) -> Tensor:
        with suppress(NotImplementedError):
            return self.q.mean
        return super().mean

    @property
    def variance(self) -> Tensor:
        with suppress(NotImplementedError):
            return self.q.variance
        return super().variance

    def _through_inverse_cdf(self, noise: Tensor) -> Tensor | None:
        if isinstance(self.q, Independent) and not self.q.base_dist.event_shape:
            with suppress(NotImplementedError):
                return self.q.base_dist.icdf(as_uniform(noise))
        return None
