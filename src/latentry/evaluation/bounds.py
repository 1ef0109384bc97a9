"""The negative ELBO and the importance-sampled NLL of each image, in nats.

Both score sampled latents. Their noise comes from one seeded stream in the order (image, sample, unit), so neither
the batch size nor the device changes it, and memory depends on neither the number of images nor that of samples.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from latentry.core.gaussian import DiagonalGaussian
from latentry.data.pixels import FixedPixels
from latentry.models.vae import VAE

ELBO_SEED, NLL_SEED = 2, 3
ACTIVE_VARIANCE = 0.01

Advance = Callable[[int], object]


@dataclass(frozen=True)
class Bound:
    """All float64."""

    reconstruction: np.ndarray  # per image
    kl: np.ndarray  # per image
    unit_kl: np.ndarray  # per latent unit, as are the rest
    unit_mean: np.ndarray  # the mean over images of the posterior mean
    unit_signal: np.ndarray  # the variance over images of the posterior mean
    unit_noise: np.ndarray  # the mean over images of the posterior variance

    @property
    def neg_elbo(self) -> np.ndarray:
        return self.reconstruction + self.kl

    @property
    def active_units(self) -> int:
        return int((self.unit_signal > ACTIVE_VARIANCE).sum())

    def terms(self) -> dict[str, float]:
        reconstruction, kl = float(self.reconstruction.mean()), float(self.kl.mean())
        return {"neg_elbo": reconstruction + kl, "reconstruction": reconstruction, "kl": kl}


def posteriors(vae: VAE, images: np.ndarray, batch_size: int) -> Iterator[tuple[int, Tensor, DiagonalGaussian]]:
    """For each batch of uint8 `images`: its first row, its pixels as evaluation sees them, and q(z|x)."""
    fixed = FixedPixels(vae.pixels)
    for start in range(0, len(images), batch_size):
        x = fixed(images[start : start + batch_size]).to(vae.device)
        yield start, x, vae.posterior(x)


@torch.no_grad()
def elbo(vae: VAE, images: np.ndarray, samples: int = 1, batch_size: int = 0, advance: Advance = int) -> Bound:
    """Reconstruction averaged over `samples` latents for each image, and the KL in closed form. 0 skips the decoder."""
    batch_size = batch_size or vae.batch_size
    rng = np.random.default_rng(ELBO_SEED)
    reconstruction, kl = np.zeros(len(images)), np.zeros(len(images))
    sums = np.zeros((4, math.prod(vae.latent_shape)))
    for start, x, q in posteriors(vae, images, batch_size):
        for rows, log_likelihood, _ in _draws(vae, x, q, samples, batch_size, rng):
            reconstruction[start:][rows] -= _wide(log_likelihood).sum(0) / samples
        unit_kl, mean = _wide(q.kl_per_unit()), _wide(q.mean.flatten(1))
        kl[start : start + len(x)] = unit_kl.sum(1)
        sums += [values.sum(0) for values in (unit_kl, mean, mean**2, _wide(q.variance.flatten(1)))]
        advance(len(x))
    unit_kl, mean, square, noise = sums / len(images)
    return Bound(reconstruction, kl, unit_kl, mean, square - mean**2, noise)


@torch.no_grad()
def nll(vae: VAE, images: np.ndarray, samples: int, batch_size: int = 0, advance: Advance = int) -> np.ndarray:
    """-log of the mean over exactly `samples` latents of p(x|z) p(z) / q(z|x) (Burda et al. 2016)."""
    batch_size = batch_size or vae.batch_size
    rng = np.random.default_rng(NLL_SEED)
    log_sum = np.full(len(images), -np.inf)
    for start, x, q in posteriors(vae, images, batch_size):
        done = 0
        for rows, log_likelihood, log_ratio in _draws(vae, x, q, samples, batch_size, rng):
            chunk = (log_likelihood.cpu().double() + log_ratio().cpu()).logsumexp(0).numpy()
            log_sum[start:][rows] = np.logaddexp(log_sum[start:][rows], chunk)
            advance(rows.stop - done)
            done = rows.stop
    return math.log(samples) - log_sum


def _draws(
    vae: VAE, x: Tensor, q: DiagonalGaussian, samples: int, batch_size: int, rng: np.random.Generator
) -> Iterator[tuple[slice, Tensor, Callable[[], Tensor]]]:
    """Chunks of at most `batch_size` latents: their images' rows, log p(x|z) and log p(z)/q(z|x), (samples, rows)."""
    together = max(1, batch_size // max(samples, 1))
    for first in range(0, len(x), together):
        rows = slice(first, min(first + together, len(x)))
        part = DiagonalGaussian(q.mean[rows], q.log_variance[rows])
        for done in range(0, samples, batch_size):
            shape = (rows.stop - first, min(batch_size, samples - done), *vae.latent_shape)
            noise = torch.from_numpy(rng.standard_normal(shape, np.float32)).to(x.device).transpose(0, 1)
            log_likelihood = vae.likelihood.log_prob(vae.output(part.from_noise(noise)), x[rows])
            yield rows, log_likelihood, partial(part.log_prior_ratio, noise)


def _wide(values: Tensor) -> np.ndarray:
    return values.cpu().double().numpy()


def stderr(values: np.ndarray) -> float | None:
    """The standard error of the mean, if there are two values or more."""
    return float(values.std(ddof=1) / math.sqrt(len(values))) if len(values) > 1 else None
