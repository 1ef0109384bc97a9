"""The importance-sampled negative log-likelihood of each image, in nats."""

import math
from typing import Annotated

import numpy as np
import torch
from pydantic import Field

from latentry.data.split import Split
from latentry.metrics.base import SplitMetric, Values
from latentry.metrics.sampling import Advance, encoded_batches, scored_samples
from latentry.models.vae import VAE

SEED = 3


@torch.no_grad()
def nll(vae: VAE, split: Split, samples: int, batch_size: int = 0, advance: Advance = int) -> np.ndarray:
    """Return -log of the mean over exactly `samples` latents of p(x|z) p(z) / q(z|x) (Burda et al. 2016)."""
    batch_size, prior = batch_size or vae.batch_size, vae.prior()
    rng = np.random.default_rng(SEED)
    log_sum, start = np.full(len(split["images"]), -np.inf), 0
    for batch, encoded in encoded_batches(vae, split, batch_size):
        done = 0
        for rows, log_likelihood, sample in scored_samples(vae, prior, batch, encoded, samples, batch_size, rng):
            chunk = (log_likelihood.cpu().double() + sample.log_ratio.cpu()).logsumexp(0).numpy()
            log_sum[start:][rows] = np.logaddexp(log_sum[start:][rows], chunk)
            advance(rows.stop - done)
            done = rows.stop
        start += len(batch["images"])
    return math.log(samples) - log_sum


class Nll(SplitMetric):
    label, unit, higher_is_better, format, judges = "NLL", "nats", False, ",.2f", "likelihood"

    def __init__(self, nll_samples: Annotated[int, Field(ge=1)] = 100) -> None:
        super().__init__()
        self.nll_samples = nll_samples

    def forward(self, vae: VAE, split: Split, train: Split | None) -> Values:
        return {"nll": nll(vae, split, nll_samples_of(vae, self.nll_samples), advance=self.advance)}


def nll_samples_of(vae: VAE, samples: int) -> int:
    """Return how many latents to sample for an image: one, if the posterior has no more."""
    return samples if vae.posterior_module.stochastic else 1
