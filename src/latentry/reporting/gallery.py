"""The images that show what a model has learned."""

from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from latentry.components.distributions import StandardNormal, as_uniform
from latentry.data.pixels import FixedPixels
from latentry.data.split import evenly_spaced
from latentry.metrics.sampling import posteriors
from latentry.models import interpolation
from latentry.models.vae import VAE

PAIRS, UNITS, PRIOR_SAMPLES = 3, 6, 2000
TOP_UNITS, TRIED_UNITS, TEMPERATURES = 512, 96, (1.0, 0.85, 0.7, 0.5)
LARGE = 3 * 64 * 64  # above this many values, a grid gets fewer images


@torch.no_grad()
def centres(vae: VAE, images: np.ndarray, labels: np.ndarray | None = None) -> Tensor:
    split = {"images": images} if labels is None else {"images": images, "labels": labels}
    return torch.cat([q.centre.cpu() for _, q in posteriors(vae, split)])


def nearest_rows(images: Tensor, among: np.ndarray) -> list[int]:
    """For each of `images`, in [0, 1], the row of the uint8 `among` that has the least squared error."""
    step = max(1, (1 << 23) // among[0].size)
    chunks = (torch.from_numpy(among[start : start + step]).flatten(1) / 255 for start in range(0, len(among), step))
    return torch.cat([torch.cdist(images.flatten(1), chunk) for chunk in chunks], 1).argmin(1).tolist()


def _only(z: Tensor, units: int) -> Tensor:
    """With the units after these at 0, which in a hierarchy is their prior's mean given the levels above."""
    return torch.cat([z[:, :units], torch.zeros_like(z[:, units:])], 1)


@dataclass(frozen=True)
class Gallery:
    """Methods give images (N, C, H, W) in reading order."""

    vae: VAE
    images: np.ndarray
    labels: np.ndarray | None = None

    @property
    def columns(self) -> int:
        return 6 if self.images[0].size > LARGE else 10

    @property
    def by_class(self) -> bool:
        return len(self.vae.latent_shape) == 2

    @property
    @torch.no_grad()
    def by_quantile(self) -> bool:
        return len(self.vae.latent_shape) == 1 and not isinstance(self.vae.prior(), StandardNormal)

    @property
    def top(self) -> int:
        """The units of a hierarchy's top levels, where the meaning is. Of any other model, all."""
        ends = list(accumulate(self.vae.posterior_module.level_sizes)) or [self.vae.latent_shape[0]]
        return max(end for end in ends if end <= max(TOP_UNITS, ends[0]))

    @property
    def top_levels(self) -> int:
        """0 unless some levels are left out."""
        ends = list(accumulate(self.vae.posterior_module.level_sizes))
        return ends.index(self.top) + 1 if self.top in ends[:-1] else 0

    @property
    def shown_classes(self) -> list[str]:
        return self.vae.known_classes.largest(self.columns)

    def classes(self, rows: int = 6) -> Tensor:
        """A row for each latent from the prior, decoded as each of `shown_classes`."""
        return torch.stack([self.vae.sample(rows, 0, labels=name) for name in self.shown_classes], 1).flatten(0, 1)

    def levels(self) -> Tensor:
        """A row from a hierarchy's top level alone, then from each more, and last the images themselves."""
        shown, labels = self._some(self.columns)
        z, ends = centres(self.vae, shown, labels), accumulate(sizes := self.vae.posterior_module.level_sizes)
        rows = self.vae.decode_mean(
            torch.cat([_only(z, end) for end in ends]), labels=np.tile(labels, len(sizes))
        ).cpu()
        return torch.cat([rows, FixedPixels(self.vae.pixels)(shown)])

    def temperatures(self) -> Tensor:
        """A row for each of TEMPERATURES, from the same noise."""
        return torch.cat([self.vae.sample(self.columns, 0, temperature) for temperature in TEMPERATURES])

    def nearest(self, training: np.ndarray) -> Tensor:
        """Rows of samples, each above the row of the training images that are nearest to them."""
        samples = self.samples(3).cpu()
        found = torch.from_numpy(training[nearest_rows(samples, training)]) / 255
        return torch.stack([samples.unflatten(0, (3, -1)), found.unflatten(0, (3, -1))], 1).flatten(0, 2)

    def reconstructions(self) -> Tensor:
        """Rows of images, each above the row of their reconstructions."""
        shown, labels = self._some(self.columns * 3)
        x = FixedPixels(self.vae.pixels)(
            shown[: max(len(shown) // self.columns * self.columns, min(len(shown), self.columns))]
        )
        rows = zip(
            x.split(self.columns), self.vae.reconstruct(x, labels[: len(x)]).cpu().split(self.columns), strict=True
        )
        return torch.cat([row for pair in rows for row in pair])

    def samples(self, rows: int = 6) -> Tensor:
        return self.vae.sample(rows * self.columns, seed=0)

    def interpolations(self, steps: int, pairs: int = PAIRS) -> Tensor:
        """For each pair of images, a linear row and then a spherical row.

        A hierarchy moves on its top levels alone. Each image's lower levels fade out by the middle of the path.
        A conditional model keeps the first image's class up to there, and then takes the second's.
        """
        shown, labels = self._some(2 * pairs)
        ends, top, along = centres(self.vae, shown, labels), self.top, []
        fade, ways = torch.linspace(1, -1, steps).clamp(min=0).view(-1, *[1] * (ends.dim() - 1)), []
        for pair in range(pairs):
            both = [pair % len(ends), (pair + pairs) % len(ends)]
            start, end = ends[both]
            along += [labels[both][interpolation.nearer_end(steps)]] * 2
            lower = fade * start[top:] + fade.flip(0) * end[top:]
            ways += [
                torch.cat([way(start[:top], end[:top], steps), lower], 1)
                for way in (interpolation.linear, interpolation.spherical)
            ]
        return self.vae.decode_mean(torch.cat(ways), labels=np.concatenate(along))

    def units(self) -> list[int]:
        """The units or channels whose centres vary most. In a large hierarchy, those that change an image most."""
        if self.top_levels:
            ends = self.traversals(list(range(min(self.top, TRIED_UNITS))), 2).unflatten(0, (-1, 2))
            return ends.diff(dim=1).square().flatten(1).sum(1).argsort(descending=True, stable=True)[:UNITS].tolist()
        z = centres(self.vae, *self._some(8 if self.images[0].size > LARGE else 500))[:, : self.top]
        variance = z.var(0, correction=0).sum(1) if self.by_class else z.transpose(0, 1).flatten(1).var(1, correction=0)
        return variance.argsort(descending=True, stable=True)[:UNITS].tolist()

    @torch.no_grad()
    def traversals(self, units: list[int], steps: int) -> Tensor:
        """A row for each unit: through its classes, or from -3 to 3, or through the same quantiles of its prior."""
        first, label = self._some(1)
        z = centres(self.vae, first, label)[0]
        rows = [interpolation.traversal(z, unit, steps) for unit in units]
        if self.by_class:
            for row, unit in zip(rows, units, strict=True):
                row[:, unit] = torch.eye(z.shape[1])[torch.arange(steps) * z.shape[1] // steps]
        elif self.by_quantile:
            sampled = self.vae.sample_latents(PRIOR_SAMPLES, torch.Generator().manual_seed(0)).cpu()
            for row, unit in zip(rows, units, strict=True):
                row[:, unit] = sampled[:, unit].quantile(as_uniform(row[:, unit]))
        return self.vae.decode_mean(torch.cat(rows), labels=int(label[0]))

    def _some(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Images at even steps, and their labels as the model takes them."""
        labels = self.vae.known_classes.numbers(self.labels if self.vae.classes else None, len(self.images)).numpy()
        return evenly_spaced(self.images, count), evenly_spaced(labels, count)
