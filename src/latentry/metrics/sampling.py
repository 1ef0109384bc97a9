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
from latentry.data.pixels import FixedPixels
from latentry.models.vae import VAE

Advance = Callable[[int], object]


def posteriors(vae: VAE, images: np.ndarray, labels: np.ndarray | None = None) -> Iterator[tuple[Tensor, Posterior]]:
    """For each batch of uint8 `images`: its pixels as evaluation sees them, and q(z|x)."""
    return (
        (x, vae.posterior_module.distribution(encoded))
        for _, x, encoded in encoded_batches(vae, images, vae.batch_size, labels)
    )


def encoded_batches(
    vae: VAE, images: np.ndarray, batch_size: int, labels: np.ndarray | None = None
) -> Iterator[tuple[int, Tensor, Tensor]]:
    fixed, numbers = FixedPixels(vae.pixels), class_numbers(vae, labels, len(images))
    for start in range(0, len(images), batch_size):
        x = fixed(images[start : start + batch_size]).to(vae.device)
        yield start, x, vae.encoded(x, numbers[start : start + batch_size])


def class_numbers(vae: VAE, labels: np.ndarray | None, count: int) -> Tensor:
    """A split's labels for the model, on its device. A model that is not conditional is given none."""
    return vae.known_classes.numbers(labels if vae.classes else None, count).to(vae.device)


def scored_samples(
    vae: VAE,
    prior: Distribution,
    x: Tensor,
    encoded: Tensor,
    samples: int,
    batch_size: int,
    rng: np.random.Generator,
    labels: np.ndarray | None = None,
) -> Iterator[tuple[slice, Tensor, PosteriorSample]]:
    """Chunks of at most `batch_size` latents: their images' rows, log p(x|z) as (samples, rows), and the sample.

    `labels` start with those of `x`.
    """
    together = max(1, batch_size // max(samples, 1))
    numbers = class_numbers(vae, None if labels is None else labels[: len(x)], len(x))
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
    """The standard error of the mean, if there are two values or more."""
    return float(values.std(ddof=1) / math.sqrt(len(values))) if len(values) > 1 else None


def evenly_spaced(images: np.ndarray, count: int) -> np.ndarray:
    """`count` images, or all if there are fewer, at even steps, since a split can be in class order."""
    return images if len(images) <= count else images[np.arange(count) * len(images) // count]
