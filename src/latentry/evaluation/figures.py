"""The figures that metrics.json gives for a split."""

from typing import Any, cast

import numpy as np
import torch

from latentry.core.codebook import Codebook, Quantised
from latentry.core.factorised import DiagonalGaussian, FactorisedPart
from latentry.core.hierarchy import Hierarchy
from latentry.core.latent import StandardNormal
from latentry.evaluation.bounds import Advance, Bound, nll, posteriors, stderr
from latentry.evaluation.fidelity import fidelity
from latentry.evaluation.information import mutual_information
from latentry.evaluation.protocol import Protocol, bits_per_dim
from latentry.models.vae import VAE


def bound_figures(bound: Bound, protocol: Protocol) -> dict[str, Any]:
    terms = bound.terms()
    return terms | {
        "neg_elbo_stderr": stderr(bound.neg_elbo),
        "reconstruction_stderr": stderr(bound.reconstruction),
        "kl_stderr": stderr(bound.kl),
        "bits_per_dim": bits_per_dim(terms["neg_elbo"], protocol),
        "active_units": bound.active_units,
        "images": len(bound.kl),
    }


@torch.no_grad()
def latent_figures(vae: VAE, images: np.ndarray, bound: Bound) -> dict[str, Any]:
    """Each diagnostic that has a meaning for this model's parts."""
    part = vae.posterior_part
    figures: dict[str, float] = {}
    if isinstance(part, FactorisedPart) and part.kind is DiagonalGaussian:
        information, ceiling = mutual_information(vae, images)
        figures |= {"mutual_information": information, "mutual_information_ceiling": ceiling}
        figures["aggregate_kl"] = float(bound.kl.mean()) - information
    if isinstance(vae.prior(), StandardNormal):
        figures["prior_mismatch"] = float((bound.mean**2 + bound.variance - 1 - np.log(bound.variance)).sum() / 2)
    if isinstance(part, Hierarchy) and bound.unit_kl is not None:
        levels = np.split(bound.unit_kl, np.cumsum(part.sizes)[:-1])
        figures |= {f"kl_level_{number}": float(units.sum()) for number, units in enumerate(levels, 1)}
    if isinstance(part, Codebook):
        figures |= codebook_figures(vae, part, images)
    if vae.pixels == "levels" and not vae.likelihood.sequential:
        figures |= fidelity(vae, images)
    return figures


@torch.no_grad()
def codebook_figures(vae: VAE, book: Codebook, images: np.ndarray) -> dict[str, float]:
    """The share of codes that some image uses, and the exponential of the entropy of how often each is used."""
    counts = np.zeros(book.classes)
    for _, q in posteriors(vae, images):
        counts += np.bincount(cast(Quantised, q).codes.flatten().cpu().numpy(), minlength=book.classes)
    shares = counts[counts > 0] / counts.sum()
    return {"codebook_use": len(shares) / book.classes, "codebook_perplexity": float(np.exp(-shares @ np.log(shares)))}


def nll_figures(
    vae: VAE, images: np.ndarray, bound: Bound, samples: int, protocol: Protocol, advance: Advance = int
) -> dict[str, Any]:
    samples = 1 if isinstance(vae.posterior_part, Codebook) else samples  # its draws are all the same
    each = nll(vae, images, samples, advance=advance)
    return {
        "nll": float(each.mean()),
        "nll_samples": samples,
        "nll_is_bound": not vae.posterior_part.covers_prior,
        "nll_stderr": stderr(each),
        "nll_bits_per_dim": bits_per_dim(float(each.mean()), protocol),
        "gap": float((bound.neg_elbo - each).mean()),
        "gap_stderr": stderr(bound.neg_elbo - each),
    }


def latent_statistics(bound: Bound) -> dict[str, Any]:
    """The mean and standard deviation of sampled latents: over all values, and for each unit or channel."""
    mean = bound.mean.reshape(len(bound.mean), -1).mean(1)
    square = (bound.mean**2 + bound.variance).reshape(len(mean), -1).mean(1)
    return {
        "mean": float(mean.mean()),
        "std": float(np.sqrt(square.mean() - mean.mean() ** 2)),
        "channel_mean": mean.tolist(),
        "channel_std": np.sqrt((square - mean**2).clip(0)).tolist(),
    }


def spread_over(images: np.ndarray, count: int) -> np.ndarray:
    """`count` images, or all if there are fewer, at even steps, since a split can be in class order."""
    return images if len(images) <= count else images[np.arange(count) * len(images) // count]
