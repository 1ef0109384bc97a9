"""Hoffman and Johnson's (2016) split of the mean KL: I(x; z) + KL(q(z) || p(z)), with q(z) the mean of q(z|x)."""

import math

import numpy as np
import torch

from latentry.data.split import Split, take
from latentry.metrics.sampling import posteriors
from latentry.models.vae import VAE

SEED = 4
MAX_IMAGES, MAX_VALUES = 5000, 4_000_000


@torch.no_grad()
def mutual_information(vae: VAE, split: Split) -> tuple[float, float]:
    """Return E log q(z|x) / q(z) over the first N images, for a Gaussian q, and log N, which it cannot pass."""
    count = max(1, min(len(split["images"]), MAX_IMAGES, MAX_VALUES // math.prod(vae.latent_shape)))
    batches = posteriors(vae, take(split, slice(count)))
    found = [(q.mean, q.variance.log()) for _, q in batches]
    mean, log_variance = (torch.cat(columns).cpu().double().flatten(1) for columns in zip(*found, strict=True))
    z = mean + (log_variance / 2).exp() * torch.from_numpy(np.random.default_rng(SEED).standard_normal(mean.shape))
    precision = (-log_variance).exp()
    pull, constant = mean * precision, (mean.square() * precision + log_variance).sum(1)
    total = 0.0
    for rows in torch.arange(count).split(256):
        log_q = -0.5 * (z[rows].square() @ precision.T - 2 * z[rows] @ pull.T + constant)  # (rows, N)
        total += float(log_q.log_softmax(1)[torch.arange(len(rows)), rows].sum())
    return total / count + math.log(count), math.log(count)
