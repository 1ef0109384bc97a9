"""A split's images as evaluation sees them, and latents sampled for them.

The noise comes from one seeded stream in the order (image, sample, unit), so neither the batch size nor the device
changes it, and memory depends on neither the number of images nor that of samples.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution

from latentry.components.distributions import Posterior, PosteriorSample
from latentry.data.batches import Batch
from latentry.data.pixels import FixedPixels
from latentry.data.split import Split, labels_of, numeric, take
from latentry.models.vae import VAE

Advance = Callable[[int], object]


def posteriors(vae: VAE, split: Split) -> Iterator[tuple[Tensor, Posterior]]:
    """Yield, for each batch of a split, its pixels as evaluation sees them, and q(z|x)."""
    for batch, encoded in encoded_batches(vae, split, vae.batch_size):
        yield batch["images"], vae.posterior_module.distribution(encoded)


def batches_of(vae: VAE, split: Split, batch_size: int) -> Iterator[Batch]:
    """Yield a split's columns on the model's device, with `images` as evaluation sees them."""
    fixed, labels = FixedPixels(vae.pixels), labels_of(split).astype(np.int64)
    if vae.classes:
        vae.known_classes.numbers(split.get("labels"), len(labels))  # which refuses a label that is not the model's
    for start in range(0, len(labels), batch_size):
        rows = take({**split, "labels": labels}, slice(start, start + batch_size))
        batch = {
            name: fixed(column) if name == "images" else torch.tensor(column) for name, column in numeric(rows).items()
        }
        yield {name: column.to(vae.device) for name, column in batch.items()}


def encoded_batches(vae: VAE, split: Split, batch_size: int) -> Iterator[tuple[Batch, Tensor]]:
    """Yield each batch, with what the model has `observed` of it, and what its posteriors are made from."""
    for batch in batches_of(vae, split, batch_size):
        observed = vae.observed(batch["images"])
        yield batch | {"observed": observed}, vae.encode_observed(observed, batch["labels"])


def scored_samples(
    vae: VAE,
    prior: Distribution,
    batch: Batch,
    encoded: Tensor,
    samples: int,
    batch_size: int,
    rng: np.random.Generator,
) -> Iterator[tuple[slice, Tensor, PosteriorSample]]:
    """Yield chunks of up to `batch_size` latents: their images' rows, log p(x|z) (samples, rows), and the sample."""
    together, x, numbers = max(1, batch_size // max(samples, 1)), batch["observed"], batch["labels"]
    for first in range(0, len(x), together):
        rows = slice(first, min(first + together, len(x)))
        q = vae.posterior_module.distribution(encoded[rows])
        for done in range(0, samples, batch_size):
            shape = (rows.stop - first, min(batch_size, samples - done), *vae.latent_shape)
            sample = q.sample_with(
                torch.from_numpy(rng.standard_normal(shape, np.float32)).to(x.device).transpose(0, 1), prior
            )
            yield rows, vae.likelihood.log_prob(vae.decoded(sample, numbers[rows]), x[rows]), sample


def in_float64(values: Tensor) -> np.ndarray:
    return values.cpu().double().numpy()


def stderr(values: np.ndarray) -> float | None:
    """Return the standard error of the mean, if there are two values or more."""
    return float(values.std(ddof=1) / math.sqrt(len(values))) if len(values) > 1 else None
