"""The importance-sampled negative log-likelihood of each image, in nats."""

import math

import numpy as np
import torch

from latentry.metrics.sampling import Advance, encoded_batches, scored_samples
from latentry.models.vae import VAE

SEED = 3


@torch.no_grad()
def nll(
    vae: VAE,
    images: np.ndarray,
    samples: int,
    batch_size: int = 0,
    advance: Advance = int,
    labels: np.ndarray | None = None,
) -> np.ndarray:
    """-log of the mean over exactly `samples` latents of p(x|z) p(z) / q(z|x) (Burda et al. 2016)."""
    batch_size, prior = batch_size or vae.batch_size, vae.prior()
    rng = np.random.default_rng(SEED)
    log_sum = np.full(len(images), -np.inf)
    for start, x, encoded in encoded_batches(vae, images, batch_size, labels):
        done, own = 0, None if labels is None else labels[start:]
        for rows, log_likelihood, sample in scored_samples(vae, prior, x, encoded, samples, batch_size, rng, own):
            chunk = (log_likelihood.cpu().double() + sample.log_ratio.cpu()).logsumexp(0).numpy()
            log_sum[start:][rows] = np.logaddexp(log_sum[start:][rows], chunk)
            advance(rows.stop - done)
            done = rows.stop
    return math.log(samples) - log_sum
