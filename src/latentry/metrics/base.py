"""A metric's `forward` asks by name for what it needs of a batch, and gives a value for each image.

The names are those of `latentry.models.outputs.INPUTS`. Its class says `higher_is_better`, and can give a `label`, a
`unit`, a `format` such as ".1%", and what it `judges`. The terminal, the page, the card and the gate read those.
"""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from latentry.components.base import Component
from latentry.components.distributions import seeded
from latentry.config.components import SelectedComponent
from latentry.config.imports import reported
from latentry.config.schema import Params
from latentry.data.split import Split, subset
from latentry.errors import UserError
from latentry.metrics.description import JUDGED, Description
from latentry.metrics.sampling import Advance, batches_of, in_float64
from latentry.models.outputs import Outputs
from latentry.models.vae import VAE

SEED = 5

Values = dict[str, np.ndarray]  # by key of metrics.json: values whose mean and standard error are the metric's


class Metric(Component):
    context: tuple[str, ...] = ("image_shape", "latent_shape")

    higher_is_better: bool
    label: str  # by default, its name in params.yaml
    unit: str
    format: str
    judges = "reconstructions"  # one of JUDGED. For samples, a model in training is given a sampler
    further_keys: Mapping[str, Description] = {}  # that it gives beside its own
    most_images = sys.maxsize  # of a larger split, a slow metric is given this many, at even steps

    @classmethod
    def descriptions(cls, name: str) -> dict[str, Description]:
        """Describe each key that the metric gives, starting with its own `name`."""
        label, unit, style = getattr(cls, "label", name), getattr(cls, "unit", ""), getattr(cls, "format", "")
        return {name: Description(label, unit, cls.higher_is_better, style, cls.judges), **cls.further_keys}

    @classmethod
    def check_params(cls, params: Params, options: Mapping[str, Any]) -> None:
        name = f"The metric {cls.__name__}"
        if not isinstance(getattr(cls, "higher_is_better", None), bool):
            raise UserError(f"{name} must declare `higher_is_better = True` or `False`.")
        if cls.judges not in JUDGED:
            raise UserError(f"{name} judges {cls.judges!r}. Set `judges` to one of {', '.join(JUDGED)}.")
        if not isinstance(cls.most_images, int) or cls.most_images < 2:
            raise UserError(f"{name} has most_images {cls.most_images!r}. Give a whole number above 1, or delete it.")
        own = cls.descriptions("")[""]
        if not all(isinstance(text, str) for text in (own.label, own.unit, own.format)):
            raise UserError(f"{name} has a `label`, `unit` or `format` that is not a string. Change or rename it.")
        try:
            format(0.5, f"+{own.format}")  # as the gate prints a change
        except ValueError:
            raise UserError(f"{name} has the format {own.format!r}. Give one such as '.3f' or '.1%'.") from None


class SetMetric(Metric):
    """A metric of a whole set. Its `forward` is given each batch of images and reconstructions, and gives nothing."""

    context = (*Metric.context, "image_count")

    def results(self) -> Values:
        """Return the values of all the batches so far, or none if there were too few images."""
        raise NotImplementedError


class Baseline(NamedTuple):
    """A simple method's values for the same images, and its number of principal components if it has any."""

    values: Values
    components: int = 0


class SplitMetric(Metric):
    """A metric of the model itself. `forward(vae, split, train)` gives Values, or none where it does not apply.

    `train` can be None. An instance meets one model and one training split, so it can keep what it fits to them.
    """

    advance: Advance = int  # tells a progress bar of images that are done

    def baselines(self, vae: VAE, split: Split, train: Split) -> dict[str, Baseline]:
        """Score simple methods, by name, on a split for which `forward` gave values."""
        return {}


def build_metric(vae: VAE, chosen: SelectedComponent, image_count: int = 0) -> Any:
    context = {"image_shape": vae.shape, "latent_shape": vae.latent_shape, "image_count": image_count}
    return chosen.build(**context).to(vae.device).eval()


@torch.no_grad()
def measure(vae: VAE, chosen: SelectedComponent, split: Split, train: Split | None = None) -> Values:
    """Return one metric's values for a split."""
    if not issubclass(chosen.cls, SplitMetric):
        split = subset(split, chosen.cls.most_images)
        return measure_batches(vae, [chosen], sampled_outputs(vae, split), len(split["images"]))
    with seeded(SEED, vae.device), reported(chosen.label):
        return build_metric(vae, chosen)(vae, split, train)


def sampled_outputs(vae: VAE, split: Split) -> Iterator[Outputs]:
    """Yield the model's outputs for each batch of a split, at one sampled latent for each image."""
    rng = np.random.default_rng(SEED)
    for batch in batches_of(vae, split, vae.batch_size):
        noise = rng.standard_normal((len(batch["images"]), 1, *vae.latent_shape), np.float32)
        yield vae.batch_outputs(batch | {"noise": torch.from_numpy(noise).to(vae.device)})


@torch.no_grad()
def measure_batches(
    vae: VAE, chosen: Sequence[SelectedComponent], batches: Iterable[Outputs], count: int, advance: Advance = int
) -> Values:
    """Measure several metrics in one pass over `batches`, which hold `count` images of the model's shape."""
    values: dict[str, list[np.ndarray]] = defaultdict(list)
    with seeded(SEED, vae.device):
        modules = [build_metric(vae, one, count) for one in chosen]
        for outputs in batches if chosen else ():
            for one, module in zip(chosen, modules, strict=True):
                if isinstance(module, SetMetric):
                    module(outputs.images, outputs.reconstructions)
                else:
                    values[one.name].append(in_float64(outputs.per_image(one, module)))
            advance(len(outputs.images))
    found = {name: np.concatenate(each) for name, each in values.items()}
    return found | {key: each for one in modules if isinstance(one, SetMetric) for key, each in one.results().items()}
