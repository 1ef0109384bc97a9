"""The figures that metrics.json gives for a split."""

from typing import Any

import numpy as np

from latentry.evaluation.bounds import Advance, Bound, nll, stderr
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


def latent_figures(vae: VAE, images: np.ndarray, bound: Bound) -> dict[str, Any]:
    information, ceiling = mutual_information(vae, images)
    variance = bound.unit_signal + bound.unit_noise
    return {
        "mutual_information": information,
        "mutual_information_ceiling": ceiling,
        "aggregate_kl": float(bound.kl.mean()) - information,
        "prior_mismatch": float((bound.unit_mean**2 + variance - 1 - np.log(variance)).sum() / 2),
        **(fidelity(vae, images) if vae.pixels == "levels" else {}),
    }


def nll_figures(
    vae: VAE, images: np.ndarray, bound: Bound, samples: int, protocol: Protocol, advance: Advance = int
) -> dict[str, Any]:
    each = nll(vae, images, samples, advance=advance)
    return {
        "nll": float(each.mean()),
        "nll_samples": samples,
        "nll_stderr": stderr(each),
        "nll_bits_per_dim": bits_per_dim(float(each.mean()), protocol),
        "gap": float((bound.neg_elbo - each).mean()),
        "gap_stderr": stderr(bound.neg_elbo - each),
    }


def latent_statistics(bound: Bound, latent_shape: tuple[int, ...]) -> dict[str, Any]:
    """The mean and standard deviation of sampled latents: over all values, and for each unit or channel."""
    mean = bound.unit_mean.reshape(latent_shape[0], -1).mean(1)
    square = (bound.unit_mean**2 + bound.unit_signal + bound.unit_noise).reshape(latent_shape[0], -1).mean(1)
    return {
        "mean": float(mean.mean()),
        "std": float(np.sqrt(square.mean() - mean.mean() ** 2)),
        "channel_mean": mean.tolist(),
        "channel_std": np.sqrt(square - mean**2).tolist(),
    }


def spread_over(images: np.ndarray, count: int) -> np.ndarray:
    """`count` images, or all if there are fewer, at even steps, since a split can be in class order."""
    return images if len(images) <= count else images[np.arange(count) * len(images) // count]
