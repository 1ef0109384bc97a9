"""The posterior of a hierarchy, and its module for a network that walks the hierarchy itself, such as the ladder.

A latent is one flat vector u of all groups, top first, each standardised by its prior given the groups above.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution

from latentry.components.distributions import Posterior, PosteriorSample, StandardNormal
from latentry.components.posteriors.base import PosteriorModule, kl_by
from latentry.components.posteriors.gaussian import gaussian_kl, gaussian_log_q


@dataclass(frozen=True)
class Features:
    """The bottom-up pass gives these for a batch. Each list has a map for each level, finest first."""

    maps: list[Tensor]
    coefficients: list[Tensor]
    sides: tuple[int, ...]
    embedding: Tensor | None = None  # of each image's class

    def __getitem__(self, rows: slice) -> "Features":
        embedding = None if self.embedding is None else self.embedding[rows]
        return Features([x[rows] for x in self.maps], [x[rows] for x in self.coefficients], self.sides, embedding)


class Descent(NamedTuple):
    """The top-down pass gives these. `mean` and `log_scale` are the posterior's for `u`, given the groups above."""

    u: Tensor
    mean: Tensor
    log_scale: Tensor
    output: Tensor  # for the decoder, or for the likelihood if the pass is the decoder too


class GroupShape(NamedTuple):
    level: int  # 0 is the finest. The two groups above the pyramid count as a level each
    channels: int
    rows: int
    columns: int

    @property
    def size(self) -> int:
        return self.channels * self.rows * self.columns


class TopDownPosterior(PosteriorModule):
    """The network holds the weights. It gives `groups(sides)` and `descend(given, features, is_noise)`."""

    context = ("network", "image_shape")
    selectable, bounded_support = False, False

    def __init__(self, network: Any, image_shape: tuple[int, ...]) -> None:
        super().__init__()
        self.groups, self.descend = network.groups, network.descend
        groups = network.groups(image_shape[1:])
        self.group_sizes = [group.size for group in groups]
        self.level_sizes = [sum(group.size for group in own) for _, own in groupby(groups, lambda group: group.level)]

    def latent_shape(self, positions: tuple[int, ...]) -> tuple[int, ...]:
        return (sum(group.size for group in self.groups(positions)),)

    def forward(self, features: Features) -> Posterior:
        shape = (features.maps[0].shape[0], *self.latent_shape(features.sides))
        return DecodingTopDown(partial(self.descend, features=features), shape, features.maps[0].device)

    def by_position(self, unit_kl: Tensor, positions: tuple[int, ...]) -> list[Tensor]:
        each = zip(unit_kl.split(self.group_sizes, 1), self.groups(positions), strict=True)
        return [units.unflatten(1, group[1:]).sum(1) for units, group in each]

    def diagnostics(self, posteriors: Iterable[Posterior], unit_kl: np.ndarray | None) -> dict[str, float]:
        return super().diagnostics(posteriors, unit_kl) | kl_by("group", self.group_sizes, unit_kl)


class TopDown(Posterior):
    """The posterior of latents of `shape`, (batch, size), that `descend(given, is_noise)` walks for its images."""

    decodes = False  # whether that walk is the decoder too

    def __init__(self, descend: Callable[..., Descent], shape: tuple[int, ...], device: torch.device) -> None:
        self.descend, self.device = descend, device
        super().__init__(torch.Size(shape[:1]), torch.Size(shape[1:]), validate_args=False)

    def from_noise(self, noise: Tensor) -> Tensor:
        return self.descend(noise, is_noise=True).u

    def sample_with(self, noise: Tensor, prior: Distribution) -> PosteriorSample:
        """Sample latents in one walk, with each unit's KL in closed form given the sampled groups above."""
        u, mean, log_scale, output = self.descend(noise, is_noise=True)
        sample, scale = PosteriorSample(self, prior, u), log_scale.exp()
        if self.decodes:
            sample.decoded, sample.conditionals = output, (mean, scale)
        sample.log_q = gaussian_log_q(noise, 2 * log_scale).sum(-1)
        if isinstance(prior, StandardNormal):
            sample.unit_kl = gaussian_kl(mean, scale, 2 * log_scale).mean(0)
        return sample

    def log_prob(self, value: Tensor) -> Tensor:
        value = value.expand(torch.broadcast_shapes(value.shape, self.batch_shape + self.event_shape))
        u, mean, log_scale, _ = self.descend(value)
        return gaussian_log_q((u - mean) * (-log_scale).exp(), 2 * log_scale).sum(-1)


class DecodingTopDown(TopDown):
    """This posterior reports each group's `mean` and `variance` with the groups above at their means."""

    decodes = True

    @property
    def centre(self) -> Tensor:
        return self._along_means.u

    mean = centre

    @property
    def variance(self) -> Tensor:
        return (2 * self._along_means.log_scale).exp()

    @cached_property
    def _along_means(self) -> Descent:
        return self.descend(torch.zeros(self.batch_shape + self.event_shape, device=self.device), is_noise=True)
