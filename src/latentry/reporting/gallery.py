"""Make the images that show what a model has learned."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from latentry.components.distributions import StandardNormal
from latentry.data.pixels import FixedPixels
from latentry.data.split import Split, labels_of, subset
from latentry.metrics.nearest import nearest_images
from latentry.metrics.sampling import posteriors
from latentry.models import interpolation
from latentry.models.embedding import embedding
from latentry.models.vae import VAE

PAIRS, TRAVERSALS, SHOWN_CLASSES, STRIP = 3, 6, 10, 6
TOP_UNITS, TEMPERATURES = 512, (1.0, 0.85, 0.7, 0.5)
LARGE = 3 * 64 * 64  # above this many values, a grid gets fewer images
# Scatter plots show as many images as hold SCATTERED_VALUES, within these bounds.
MIN_SCATTERED, MAX_SCATTERED, SCATTERED_VALUES = 20, 1000, 1 << 23
SWEPT = (0.02, 0.98)  # the quantiles of the images between which a traversal runs


@torch.no_grad()
def centres(vae: VAE, split: Split) -> Tensor:
    return torch.cat([q.centre.cpu() for _, q in posteriors(vae, split)])


class Directions(NamedTuple):
    """The principal directions of some images' latents."""

    origin: Tensor  # (*latent_shape)
    axes: Tensor  # (directions, *latent_shape). There are at least two, of which the second can be zero
    coordinates: Tensor  # (images, directions)
    shares: Tensor  # of the latents' variance, (directions,)


@dataclass(frozen=True)
class Gallery:
    """A model with held-out images. Its methods give images (N, C, H, W) in reading order."""

    vae: VAE
    split: Split

    @property
    def columns(self) -> int:
        return 6 if self.split["images"][0].size > LARGE else 10

    @property
    def is_categorical(self) -> bool:
        return len(self.vae.latent_shape) == 2

    @property
    @torch.no_grad()
    def takes_temperature(self) -> bool:
        return self.vae.sampler is not None or isinstance(self.vae.prior(), StandardNormal)

    @property
    def top(self) -> int:
        """Count the units of a hierarchy's top levels, where the meaning is, or all the units of any other model."""
        ends = list(accumulate(self.vae.posterior_module.level_sizes)) or [self.vae.latent_shape[0]]
        return max(end for end in ends if end <= max(TOP_UNITS, ends[0]))

    @property
    def top_levels(self) -> int:
        """Count the levels in `top`, or give 0 if it leaves none out."""
        ends = list(accumulate(self.vae.posterior_module.level_sizes))
        return ends.index(self.top) + 1 if self.top in ends[:-1] else 0

    @property
    def shown_classes(self) -> list[str]:
        return self.vae.sample_classes.largest(SHOWN_CLASSES)

    @cached_property
    def scattered(self) -> Split:
        """Return the images whose latents the scatter plots show."""
        count = max(MIN_SCATTERED, min(MAX_SCATTERED, SCATTERED_VALUES // self.split["images"][0].size))
        return subset({"images": self.split["images"], "labels": labels_of(self.split)}, count)

    @cached_property
    def latents(self) -> Tensor:
        """Return the posterior centres of the `scattered` images."""
        return centres(self.vae, self.scattered)

    @cached_property
    def typical(self) -> int:
        """Return the row of the `scattered` image whose latent is nearest to their mean."""
        return int((self.latents - self.latents.mean(0)).flatten(1).norm(dim=1).argmin())

    @cached_property
    def directions(self) -> Directions:
        """Find the directions in which the `top` units vary most. A latent of two units keeps its own axes."""
        z = self.latents
        origin = z.new_zeros(2) if self.vae.latent_shape == (2,) else z.mean(0)
        offsets = _only(z - origin, self.top).flatten(1)
        if self.vae.latent_shape == (2,):
            axes = torch.eye(2)
        else:
            used = self.top * z[0, 0].numel()
            axes = torch.linalg.svd(offsets[:, :used], full_matrices=False).Vh[:TRAVERSALS]
            axes = F.pad(axes, (0, offsets.shape[1] - used, 0, max(0, 2 - len(axes))))
        coordinates = offsets @ axes.T
        shares = coordinates.var(0, correction=0) / offsets.var(0, correction=0).sum().clamp(min=1e-12)
        return Directions(origin, axes.view(-1, *origin.shape), coordinates, shares)

    @cached_property
    def plane_ranges(self) -> Tensor:
        """Return the low and high end of each of the plane's two axes, which hold every `scattered` image."""
        low, high = self.directions.coordinates[:, :2].aminmax(dim=0)
        spare = (1 - (high - low)).clamp(min=0) / 2  # a collapsed axis is not magnified
        return torch.stack([low - spare, high + spare], 1)

    @cached_property
    def sweeps(self) -> list[tuple[str, float, float]]:
        """Return the name and the two ends of each traversal."""
        if self.is_categorical:
            return [(f"unit {unit}", 0, self.vae.latent_shape[1] - 1) for unit in self._busiest_units()]
        ends = self.directions.coordinates.quantile(torch.tensor(SWEPT), 0).T.tolist()
        return [(f"direction {number}", low, high) for number, (low, high) in enumerate(ends[: self.vae.units], 1)]

    def reconstructions(self, rows: int = 3, columns: int = 0) -> Tensor:
        """Give rows of images, each above the row of their reconstructions."""
        columns = min(columns or self.columns, len(self.split["images"]))
        shown = self._some(columns * min(rows, len(self.split["images"]) // columns))
        x = FixedPixels(self.vae.pixels)(shown["images"])
        both = torch.stack([x, self.vae.reconstruct(x, shown["labels"]).cpu()])
        return both.unflatten(1, (-1, columns)).transpose(0, 1).flatten(0, 2)

    def samples(self, rows: int = 6) -> Tensor:
        return self.vae.sample(rows * self.columns, seed=0)

    def classes(self, rows: int = 6) -> Tensor:
        """Give a row for each draw of noise, sampled as each of `shown_classes`."""
        return torch.stack([self.vae.sample(rows, 0, labels=name) for name in self.shown_classes], 1).flatten(0, 1)

    def temperatures(self) -> Tensor:
        """Give a row for each of TEMPERATURES, from the same noise."""
        return torch.cat([self.vae.sample(self.columns, 0, temperature) for temperature in TEMPERATURES])

    def nearest(self, training: np.ndarray) -> Tensor:
        """Give rows of samples, each above the row of the training images that are nearest to them."""
        samples = self.samples(3).cpu()
        found = torch.from_numpy(training[nearest_images(samples, training).rows]) / 255
        return torch.stack([samples.unflatten(0, (3, -1)), found.unflatten(0, (3, -1))], 1).flatten(0, 2)

    def neighbours(self, rows: int, columns: int) -> Tensor:
        """Give rows that start with an image, and go on with those whose embeddings are nearest to its own."""
        vectors = embedding(self.vae, self.latents)
        queries = (2 * np.arange(rows) + 1) * len(vectors) // (2 * rows)
        distances = torch.cdist(vectors[queries], vectors)
        distances[range(rows), queries] = -1
        return torch.from_numpy(self.scattered["images"][distances.argsort(1)[:, :columns].flatten().numpy()]) / 255

    def levels(self) -> Tensor:
        """Give a row from a hierarchy's top level alone, then from each more, and last the images themselves."""
        shown, sizes = self._some(self.columns), self.vae.posterior_module.level_sizes
        z = centres(self.vae, shown)
        latents = torch.cat([_only(z, end) for end in accumulate(sizes)])
        rows = self.vae.decode_mean(latents, labels=np.tile(shown["labels"], len(sizes))).cpu()
        return torch.cat([rows, FixedPixels(self.vae.pixels)(shown["images"])])

    def interpolations(self, steps: int, pairs: int = PAIRS) -> Tensor:
        """Give, for each pair of images, a linear row and then a spherical row.

        A hierarchy moves on its top levels alone. Each image's lower levels fade out by the middle of the path.
        A conditional model keeps the first image's class up to there, and then takes the second's.
        """
        shown = self._some(2 * pairs)
        ends, top, along = centres(self.vae, shown), self.top, []
        fade, ways = torch.linspace(1, -1, steps).clamp(min=0).view(-1, *[1] * (ends.dim() - 1)), []
        for pair in range(pairs):
            both = [pair % len(ends), (pair + pairs) % len(ends)]
            start, end = ends[both]
            along += [shown["labels"][both][interpolation.nearer_end(steps)]] * 2
            lower = fade * start[top:] + fade.flip(0) * end[top:]
            ways += [
                torch.cat([way(start[:top], end[:top], steps), lower], 1)
                for way in (interpolation.linear, interpolation.spherical)
            ]
        return self.vae.decode_mean(torch.cat(ways), labels=np.concatenate(along))

    def traversals(self, steps: int, count: int = TRAVERSALS) -> Tensor:
        """Give a row for each of the first `count` sweeps, in which the `typical` image's latent moves."""
        sweeps = self.sweeps[:count]
        rows = self.latents[self.typical].repeat(len(sweeps), steps, *[1] * len(self.vae.latent_shape))
        for number, (row, (_, low, high)) in enumerate(zip(rows, sweeps, strict=True)):
            if self.is_categorical:
                classes = row.shape[-1]
                row[:, self._busiest_units()[number]] = torch.eye(classes)[torch.arange(steps) * classes // steps]
            else:
                moves = torch.linspace(low, high, steps) - self.directions.coordinates[self.typical, number]
                row += torch.tensordot(moves, self.directions.axes[number], 0)
        return self._decode(rows.flatten(0, 1))

    def plane(self, steps: int) -> Tensor:
        """Decode a square grid over `plane_ranges`, in which the second axis points up."""
        across, up = (torch.linspace(low, high, steps) for low, high in self.plane_ranges.tolist())
        coordinates = torch.cartesian_prod(up.flip(0), across).flip(1)
        return self._decode(self.directions.origin + torch.tensordot(coordinates, self.directions.axes[:2], 1))

    def _busiest_units(self) -> list[int]:
        return self.latents.var(0, correction=0).sum(1).argsort(descending=True, stable=True)[:TRAVERSALS].tolist()

    def _decode(self, z: Tensor) -> Tensor:
        """Decode latents, as the `typical` image's class if the model is conditional."""
        return self.vae.decode_mean(z, labels=int(self.scattered["labels"][self.typical]) if self.vae.classes else None)

    def _some(self, count: int) -> Split:
        """Return images at even steps, with labels as the model takes them: -1 unless it is conditional."""
        images = {"images": self.split["images"]}
        return subset(images | {"labels": labels_of(self.split if self.vae.classes else images)}, count)


def _only(z: Tensor, units: int) -> Tensor:
    """Set the units after the first `units` to 0, which in a hierarchy is their prior's mean given those above."""
    return torch.cat([z[:, :units], torch.zeros_like(z[:, units:])], 1)
