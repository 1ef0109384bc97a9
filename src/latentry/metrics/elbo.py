"""The negative ELBO of each image, in nats, and the statistics of its latents."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from latentry.data.split import Split
from latentry.metrics.sampling import Advance, encoded_batches, in_float64, scored_samples
from latentry.models.vae import VAE

SEED = 2
ACTIVE_VARIANCE = 0.01


@dataclass(frozen=True)
class Bound:
    """The terms of the ELBO, in float64. A unit is a value of the latent, a categorical row or a code's position."""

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


@torch.no_grad()
def elbo(vae: VAE, split: Split, samples: int = 1, batch_size: int = 0, advance: Advance = int) -> Bound:
    """Estimate the bound from `samples` latents for each image. With 0, only the latents' statistics are measured."""
    batch_size, prior, images, start = batch_size or vae.batch_size, vae.prior(), split["images"], 0
    rng = np.random.default_rng(SEED)
    reconstruction, kl, unit_kl = np.zeros(len(images)), np.zeros(len(images)), None
    sums = np.zeros((3, *vae.latent_shape))
    for batch, encoded in encoded_batches(vae, split, batch_size):
        measured = False
        for rows, log_likelihood, sample in scored_samples(vae, prior, batch, encoded, samples, batch_size, rng):
            share = len(log_likelihood) / samples
            reconstruction[start:][rows] -= in_float64(log_likelihood).sum(0) / samples
            if sample.unit_kl is None:
                kl[start:][rows] += share * in_float64(sample.kl)
            else:
                each = share * in_float64(sample.unit_kl)
                kl[start:][rows] += each.sum(1)
                unit_kl = each.sum(0) / len(images) + (0 if unit_kl is None else unit_kl)
            if sample.conditionals is not None:  # which spares a hierarchy another walk
                measured = True
                means, scales = (in_float64(values).reshape(-1, *vae.latent_shape) for values in sample.conditionals)
                sums += [values.sum(0) / samples for values in (means, means**2, scales**2)]
        if not measured:
            q = vae.posterior_module.distribution(encoded)
            means = in_float64(q.mean)
            sums += [values.sum(0) for values in (means, means**2, in_float64(q.variance))]
        start += len(batch["images"])
        advance(len(batch["images"]))
    mean, square, noise = sums / len(images)
    signal, axis = square - mean**2, vae.posterior_module.unit_axis
    return Bound(
        reconstruction, kl, unit_kl, (signal if axis is None else signal.sum(axis)).ravel(), mean, signal + noise
    )


def latent_statistics(bound: Bound) -> dict[str, Any]:
    """Return the mean and standard deviation of sampled latents: over all values, and for each unit or channel."""
    mean = bound.mean.reshape(len(bound.mean), -1).mean(1)
    square = (bound.mean**2 + bound.variance).reshape(len(mean), -1).mean(1)
    return {
        "mean": float(mean.mean()),
        "std": float(np.sqrt(square.mean() - mean.mean() ** 2)),
        "channel_mean": mean.tolist(),
        "channel_std": np.sqrt((square - mean**2).clip(0)).tolist(),
    }
