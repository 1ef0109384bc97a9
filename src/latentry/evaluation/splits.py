"""The metrics that metrics.json gives for a split."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from latentry.components.distributions import StandardNormal
from latentry.config.components import SelectedComponent, metrics
from latentry.config.schema import Params
from latentry.console import progress
from latentry.data.seen import seen_in_training
from latentry.data.split import Split
from latentry.evaluation.protocol import Protocol, bits_per_dim
from latentry.metrics.base import measure
from latentry.metrics.elbo import Bound, elbo
from latentry.metrics.mutual_information import mutual_information
from latentry.metrics.nll import nll
from latentry.metrics.sampling import Advance, posteriors, stderr
from latentry.models.vae import VAE

FOR_LEVELS = ("psnr", "ssim")  # reported without being asked for


def bound_metrics(vae: VAE, bound: Bound) -> dict[str, Any]:
    terms = bound.terms()
    return terms | {
        "neg_elbo_stderr": stderr(bound.neg_elbo),
        "reconstruction_stderr": stderr(bound.reconstruction),
        "kl_stderr": stderr(bound.kl),
        "bits_per_dim": bits_per_dim(terms["neg_elbo"], _units(vae)),
        "active_units": bound.active_units,
        "images": len(bound.kl),
    }


@torch.no_grad()
def latent_metrics(vae: VAE, split: Split, bound: Bound) -> dict[str, float]:
    """Each diagnostic that has a meaning for this model's components."""
    found: dict[str, float] = {}
    if vae.posterior_module.diagonal_gaussian:
        information, ceiling = mutual_information(vae, split)
        found |= {"mutual_information": information, "mutual_information_ceiling": ceiling}
        found["aggregate_kl"] = float(bound.kl.mean()) - information
    if isinstance(vae.prior(), StandardNormal):
        found["prior_mismatch"] = float((bound.mean**2 + bound.variance - 1 - np.log(bound.variance)).sum() / 2)
    return found | vae.posterior_module.diagnostics((q for _, q in posteriors(vae, split)), bound.unit_kl)


def reconstructs_levels(vae: VAE) -> bool:
    return vae.pixels == "levels" and not vae.likelihood.sequential


def chosen_metrics(vae: VAE, params: Params) -> list[SelectedComponent]:
    """Those in `evaluate.metrics` and `selection.rule`, and FOR_LEVELS where they apply."""
    usual = FOR_LEVELS if reconstructs_levels(vae) else ()
    asked = (*params.evaluate.metrics, params.selection.rule)
    return [*(SelectedComponent.of("metric", name, {}) for name in usual if name not in asked), *metrics(params)]


def means_and_errors(values: dict[str, np.ndarray]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, each in values.items():
        found |= {name: float(each.mean()), f"{name}_stderr": stderr(each)}
    return found


def nll_metrics(vae: VAE, split: Split, bound: Bound, samples: int, advance: Advance = int) -> dict[str, Any]:
    samples = samples if vae.posterior_module.stochastic else 1
    each = nll(vae, split, samples, advance=advance)
    return {
        "nll": float(each.mean()),
        "nll_samples": samples,
        "nll_is_bound": bool(vae.posterior_module.bounded_support),
        "nll_stderr": stderr(each),
        "nll_bits_per_dim": bits_per_dim(float(each.mean()), _units(vae)),
        "gap": float((bound.neg_elbo - each).mean()),
        "gap_stderr": stderr(bound.neg_elbo - each),
    }


@dataclass
class HeldOut:
    """A split to score a model on. Some metrics also need the training split."""

    vae: VAE
    split: Split
    params: Params
    train: Split | None = None

    @property
    def images(self) -> np.ndarray:
        return self.split["images"]

    @cached_property
    def bound(self) -> Bound:
        with progress("ELBO", total=len(self.images), unit=" images") as bar:
            return elbo(self.vae, self.split, self.params.evaluate.elbo_samples, advance=bar.update)

    @cached_property
    def values(self) -> dict[str, np.ndarray]:
        """Of each chosen metric, image by image."""
        with progress("Metrics", total=len(self.images), unit=" images") as bar:
            return measure(self.vae, chosen_metrics(self.vae, self.params), self.split, self.train, bar.update)

    def metrics(self) -> dict[str, Any]:
        """`seen_in_training` is None for a model that does not record its training images."""
        vae = self.vae
        found = bound_metrics(vae, self.bound) | latent_metrics(vae, self.split, self.bound)
        seen = seen_in_training(self.split, vae.trained_on, vae.about).total
        return found | means_and_errors(self.values) | {"seen_in_training": seen}

    def nll_metrics(self, samples: int = 0) -> dict[str, Any]:
        samples = samples or self.params.evaluate.nll_samples
        with progress(f"NLL, K = {samples}", total=len(self.images), unit=" images") as bar:
            return nll_metrics(self.vae, self.split, self.bound, samples, bar.update)


def _units(vae: VAE) -> Protocol:
    return {"shape": vae.shape, "measure": vae.likelihood.measure}
