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


def posteriors(vae: VAE, images: np.ndarray) -> Iterator[tuple[Tensor, Posterior]]:
    """For each batch of uint8 `images`: its pixels as evaluation sees them, and q(z|x)."""
    return (
        (x, vae.posterior_module.distribution(encoded))
        for _, x, encoded in encoded_batches(vae, images, vae.batch_size)
    )


def encoded_batches(vae: VAE, images: np.ndarray, batch_size: int) -> Iterator[tuple[int, Tensor, Tensor]]:
    fixed = FixedPixels(vae.pixels)
    for start in range(0, len(images), batch_size):
        x = fixed(images[start : start + batch_size]).to(vae.device)
        yield start, x, vae.encoded(x)


def scored_samples(
    vae: VAE, prior: Distribution, x: Tensor, encoded: Tensor, samples: int, batch_size: int, rng: np.random.Generator
) -> Iterator[tuple[slice, Tensor, PosteriorSample]]:
    """Chunks of at most `batch_size` latents: their images' rows, log p(x|z) as (samples, rows), and the sample."""
    together = max(1, batch_size // max(samples, 1))
    for first in range(0, len(x), together):
        rows = slice(first, min(first + together, len(x)))
        q = vae.posterior_module.distribution(encoded[rows])
        for done in range(0, samples, batch_size):
            shape = (rows.stop - first, min(batch_size, samples - done), *vae.latent_shape)
            sample = q.sample_with(
                torch.from_numpy(rng.standard_normal(shape, np.float32)).to(x.device).transpose(0, 1), prior
            )
            yield rows, vae.likelihood.log_prob(vae.decoded(sample), x[rows]), sample


def in_float64(values: Tensor) -> np.ndarray:
    return values.cpu().double().numpy()


def stderr(values: np.ndarray) -> float | None:
    """The standard error of the mean, if there are two values or more."""
    return float(values.std(ddof=1) / math.sqrt(len(values))) if len(values) > 1 else None


def evenly_spaced(images: np.ndarray, count: int) -> np.ndarray:
    """`count` images, or all if there are fewer, at even steps, since a split can be in class order."""
    return images if len(images) <= count else images[np.arange(count) * len(images) // count]
