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
from latentry.config.imports import reported
from latentry.config.schema import Params
from latentry.data.split import Split
from latentry.errors import UserError
from latentry.metrics.sampling import Advance, batches_of, in_float64
from latentry.models.outputs import Outputs
from latentry.models.vae import VAE

SEED = 5


class Metric(Component):
    context: tuple[str, ...] = ("image_shape", "latent_shape")

    higher_is_better: bool
    of_samples = False  # whether it judges `vae.sample`, so that a model in training needs a sampler for it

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


class SplitMetric(Metric):
    """A metric of the model itself. `forward(vae, split, train)` gives, by key of metrics.json, values whose mean and
    standard error are the metric's. It gives none where the metric does not apply.
    """


@torch.no_grad()
def measure(
    vae: VAE, chosen: Sequence[SelectedComponent], split: Split, train: Split | None = None, advance: Advance = int
) -> dict[str, np.ndarray]:
    """Return each metric's value for each image of the split, at one sampled latent."""
    whole = [one for one in chosen if issubclass(one.cls, SplitMetric)]
    by_batch = [one for one in chosen if one not in whole]
    found = measure_batches(vae, by_batch, sampled_outputs(vae, split), len(split["images"]), advance)
    for one in whole:
        with seeded(SEED, vae.device), reported(one.label):
            metric = one.build(image_shape=vae.shape, latent_shape=vae.latent_shape).to(vae.device).eval()
            found |= metric(vae, split, train)
    return found


def sampled_outputs(vae: VAE, split: Split) -> Iterator[Outputs]:
    rng = np.random.default_rng(SEED)
    for batch in batches_of(vae, split, vae.batch_size):
        noise = rng.standard_normal((len(batch["images"]), 1, *vae.latent_shape), np.float32)
        yield vae.batch_outputs(batch | {"noise": torch.from_numpy(noise).to(vae.device)})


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
