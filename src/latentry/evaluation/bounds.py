"""The negative ELBO and the importance-sampled NLL of each image, in nats.

Both score sampled latents. Their noise comes from one seeded stream in the order (image, sample, unit), so neither
the batch size nor the device changes it, and memory depends on neither the number of images nor that of samples.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from latentry.core.latent import Draw, Posterior, Prior
from latentry.data.pixels import FixedPixels
from latentry.models.vae import VAE

ELBO_SEED, NLL_SEED = 2, 3
ACTIVE_VARIANCE = 0.01

Advance = Callable[[int], object]


@dataclass(frozen=True)
class Bound:
    """All float64. A unit is one value of the latent, or a categorical latent's row, or a codebook's place."""

    reconstruction: np.ndarray  # per image
    kl: np.ndarray  # per image
    unit_kl: np.ndarray | None  # per unit, if the KL splits so
    unit_signal: np.ndarray  # per unit: the variance over images of the posterior mean
    mean: np.ndarray  # of sampled latents, in the latent's shape
    variance: np.ndarray  # likewise

    @property
    def neg_elbo(self) -> np.ndarray:
        return self.reconstruction + self.kl

    @property
    def active_units(self) -> int:
        return int((self.unit_signal > ACTIVE_VARIANCE).sum())

    def terms(self) -> dict[str, float]:
        reconstruction, kl = float(self.reconstruction.mean()), float(self.kl.mean())
        return {"neg_elbo": reconstruction + kl, "reconstruction": reconstruction, "kl": kl}


def posteriors(vae: VAE, images: np.ndarray) -> Iterator[tuple[Tensor, Posterior]]:
    """For each batch of uint8 `images`: its pixels as evaluation sees them, and q(z|x)."""
    return ((x, vae.posterior_part(encoded)) for _, x, encoded in _encoded(vae, images, vae.batch_size))


@torch.no_grad()
def elbo(vae: VAE, images: np.ndarray, samples: int = 1, batch_size: int = 0, advance: Advance = int) -> Bound:
    """Over `samples` latents for each image. With 0, only the latents' statistics are measured."""
    batch_size, prior = batch_size or vae.batch_size, vae.prior()
    rng = np.random.default_rng(ELBO_SEED)
    reconstruction, kl, unit_kl = np.zeros(len(images)), np.zeros(len(images)), None
    sums = np.zeros((3, *vae.latent_shape))
    for start, x, encoded in _encoded(vae, images, batch_size):
        for rows, log_likelihood, draw in _draws(vae, prior, x, encoded, samples, batch_size, rng):
            share = len(log_likelihood) / samples
            reconstruction[start:][rows] -= _wide(log_likelihood).sum(0) / samples
            if draw.unit_kl is None:
                kl[start:][rows] += share * _wide(draw.kl)
            else:
                each = share * _wide(draw.unit_kl)
                kl[start:][rows] += each.sum(1)
                unit_kl = each.sum(0) / len(images) + (0 if unit_kl is None else unit_kl)
        q = vae.posterior_part(encoded)
        means = _wide(q.mean)
        sums += [values.sum(0) for values in (means, means**2, _wide(q.variance))]
        advance(len(x))
    mean, square, noise = sums / len(images)
    signal, axis = square - mean**2, vae.posterior_part.unit_axis
    return Bound(
        reconstruction, kl, unit_kl, (signal if axis is None else signal.sum(axis)).ravel(), mean, signal + noise
    )


@torch.no_grad()
def nll(vae: VAE, images: np.ndarray, samples: int, batch_size: int = 0, advance: Advance = int) -> np.ndarray:
    """-log of the mean over exactly `samples` latents of p(x|z) p(z) / q(z|x) (Burda et al. 2016)."""
    batch_size, prior = batch_size or vae.batch_size, vae.prior()
    rng = np.random.default_rng(NLL_SEED)
    log_sum = np.full(len(images), -np.inf)
    for start, x, encoded in _encoded(vae, images, batch_size):
        done = 0
        for rows, log_likelihood, draw in _draws(vae, prior, x, encoded, samples, batch_size, rng):
            chunk = (log_likelihood.cpu().double() + draw.log_ratio.cpu()).logsumexp(0).numpy()
            log_sum[start:][rows] = np.logaddexp(log_sum[start:][rows], chunk)
            advance(rows.stop - done)
            done = rows.stop
    return math.log(samples) - log_sum


def _encoded(vae: VAE, images: np.ndarray, batch_size: int) -> Iterator[tuple[int, Tensor, Tensor]]:
    fixed = FixedPixels(vae.pixels)
    for start in range(0, len(images), batch_size):
        x = fixed(images[start : start + batch_size]).to(vae.device)
        yield start, x, vae.encoded(x)


def _draws(
    vae: VAE, prior: Prior, x: Tensor, encoded: Tensor, samples: int, batch_size: int, rng: np.random.Generator
) -> Iterator[tuple[slice, Tensor, Draw]]:
    """Chunks of at most `batch_size` latents: their images' rows, log p(x|z) as (samples, rows), and the draw."""
    together = max(1, batch_size // max(samples, 1))
    for first in range(0, len(x), together):
        rows = slice(first, min(first + together, len(x)))
        q = vae.posterior_part(encoded[rows])
        for done in range(0, samples, batch_size):
            shape = (rows.stop - first, min(batch_size, samples - done), *vae.latent_shape)
            draw = q.draw(torch.from_numpy(rng.standard_normal(shape, np.float32)).to(x.device).transpose(0, 1), prior)
            yield rows, vae.likelihood.log_prob(vae.output(draw.z), x[rows]), draw


def _wide(values: Tensor) -> np.ndarray:
    return values.cpu().double().numpy()


def stderr(values: np.ndarray) -> float | None:
    """The standard error of the mean, if there are two values or more."""
    return float(values.std(ddof=1) / math.sqrt(len(values))) if len(values) > 1 else None
