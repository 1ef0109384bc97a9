"""A metric's `forward` asks by name for what it needs of a batch, and gives a value for each image.

The names are those of `latentry.models.outputs.INPUTS`. Its class says `higher_is_better`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from latentry.components.base import Component
from latentry.components.distributions import seeded
from latentry.config.components import Chosen
from latentry.config.schema import Params
from latentry.data.pixels import FixedPixels
from latentry.errors import UserError
from latentry.metrics.sampling import in_float64
from latentry.models.vae import VAE

SEED = 5


class Metric(Component):
    context = ("image_shape", "latent_shape")

    higher_is_better: bool

    @classmethod
    def check_params(cls, params: Params, options: Mapping[str, Any]) -> None:
        if not isinstance(getattr(cls, "higher_is_better", None), bool):
            raise UserError(f"The metric {cls.__name__} must declare `higher_is_better = True` or `False`.")


@torch.no_grad()
def measure(vae: VAE, chosen: Sequence[Chosen], images: np.ndarray, labels: np.ndarray) -> dict[str, np.ndarray]:
    """Each metric's value for each of the uint8 `images`, at one sampled latent."""
    rng, fixed = np.random.default_rng(SEED), FixedPixels(vae.pixels)
    values = {one.name: np.zeros(len(images)) for one in chosen}
    with seeded(SEED, vae.device):
        modules = [
            one.build(image_shape=vae.shape, latent_shape=vae.latent_shape).to(vae.device).eval() for one in chosen
        ]
        for start in range(0, len(images) if chosen else 0, vae.batch_size):
            rows = slice(start, start + vae.batch_size)
            x = fixed(images[rows]).to(vae.device)
            noise = torch.from_numpy(rng.standard_normal((1, len(x), *vae.latent_shape), np.float32)).to(x.device)
            outputs = vae.outputs(x, noise, torch.tensor(labels[rows], dtype=torch.long, device=x.device))
            for one, module in zip(chosen, modules, strict=True):
                values[one.name][rows] = in_float64(outputs.per_image(one, module))
    return values
