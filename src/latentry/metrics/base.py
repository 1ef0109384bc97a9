"""A metric's `forward` asks by name for what it needs of a batch, and gives a value for each image.

The names are those of `latentry.models.outputs.INPUTS`. Its class says `higher_is_better`.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from latentry.components.base import Component
from latentry.components.distributions import seeded
from latentry.config.components import SelectedComponent
from latentry.config.schema import Params
from latentry.data.pixels import FixedPixels
from latentry.errors import UserError
from latentry.metrics.sampling import Advance, in_float64
from latentry.models.outputs import Outputs
from latentry.models.vae import VAE

SEED = 5


class Metric(Component):
    context: tuple[str, ...] = ("image_shape", "latent_shape")

    higher_is_better: bool

    @classmethod
    def check_params(cls, params: Params, options: Mapping[str, Any]) -> None:
        if not isinstance(getattr(cls, "higher_is_better", None), bool):
            raise UserError(f"The metric {cls.__name__} must declare `higher_is_better = True` or `False`.")


class SetMetric(Metric):
    """A metric of a whole set. Its `forward` is given each batch of images and reconstructions, and gives nothing."""

    context = (*Metric.context, "image_count")

    def results(self) -> dict[str, np.ndarray]:
        """By key of metrics.json, values whose mean and standard error are the metric's. Empty if images are few."""
        raise NotImplementedError


def measure(
    vae: VAE, chosen: Sequence[SelectedComponent], images: np.ndarray, labels: np.ndarray, advance: Advance = int
) -> dict[str, np.ndarray]:
    """Each metric's value for each of the uint8 `images`, at one sampled latent."""
    return measure_batches(vae, chosen, sampled_outputs(vae, images, labels), len(images), advance)


def sampled_outputs(vae: VAE, images: np.ndarray, labels: np.ndarray) -> Iterator[Outputs]:
    rng, fixed = np.random.default_rng(SEED), FixedPixels(vae.pixels)
    for start in range(0, len(images), vae.batch_size):
        rows = slice(start, start + vae.batch_size)
        x = fixed(images[rows]).to(vae.device)
        noise = torch.from_numpy(rng.standard_normal((1, len(x), *vae.latent_shape), np.float32)).to(x.device)
        yield vae.outputs(x, noise, torch.tensor(labels[rows], dtype=torch.long, device=x.device))


@torch.no_grad()
def measure_batches(
    vae: VAE, chosen: Sequence[SelectedComponent], batches: Iterable[Outputs], count: int, advance: Advance = int
) -> dict[str, np.ndarray]:
    """`batches` hold `count` images of the model's shape."""
    context = {"image_shape": vae.shape, "latent_shape": vae.latent_shape, "image_count": count}
    values: dict[str, list[np.ndarray]] = defaultdict(list)
    with seeded(SEED, vae.device):
        modules = [one.build(**context).to(vae.device).eval() for one in chosen]
        for outputs in batches if chosen else ():
            for one, module in zip(chosen, modules, strict=True):
                if isinstance(module, SetMetric):
                    module(outputs.images, outputs.reconstructions)
                else:
                    values[one.name].append(in_float64(outputs.per_image(one, module)))
            advance(len(outputs.images))
    found = {name: np.concatenate(each) for name, each in values.items()}
    return found | {key: each for one in modules if isinstance(one, SetMetric) for key, each in one.results().items()}
