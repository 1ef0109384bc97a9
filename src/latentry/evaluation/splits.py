"""Compute the metrics that metrics.json gives for a split."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from latentry.components.distributions import StandardNormal, seeded
from latentry.config.components import SelectedComponent, rule_metric
from latentry.config.imports import reported
from latentry.config.schema import PROBE, Params
from latentry.console import progress
from latentry.data.seen import seen_in_training
from latentry.data.split import Split, subset
from latentry.evaluation.protocol import Protocol, bits_per_dim
from latentry.metrics.base import (
    SEED,
    Baseline,
    SplitMetric,
    Values,
    build_metric,
    measure,
    measure_batches,
    sampled_outputs,
)
from latentry.metrics.elbo import Bound, elbo
from latentry.metrics.mutual_information import mutual_information
from latentry.metrics.nll import nll, nll_samples_of
from latentry.metrics.sampling import posteriors, stderr
from latentry.models.vae import VAE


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
    """Return each diagnostic that has a meaning for this model's components."""
    found: dict[str, float] = {}
    if vae.posterior_module.diagonal_gaussian:
        information, ceiling = mutual_information(vae, split)
        found |= {"mutual_information": information, "mutual_information_ceiling": ceiling}
        found["aggregate_kl"] = float(bound.kl.mean()) - information
    if isinstance(vae.prior(), StandardNormal):
        found["prior_mismatch"] = float((bound.mean**2 + bound.variance - 1 - np.log(bound.variance)).sum() / 2)
    return found | vae.posterior_module.diagnostics((q for _, q in posteriors(vae, split)), bound.unit_kl)


def reconstructs_levels(vae: VAE) -> bool:
    return vae.pixels == "levels" and not (vae.likelihood.sequential or vae.network.patchwise)


def means_and_errors(values: Values) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, each in values.items():
        found |= {name: float(each.mean()), f"{name}_stderr": stderr(each)}
    return found


def probe_metrics(vae: VAE, split: Split, train: Split) -> dict[str, Any]:
    values = measure(vae, SelectedComponent.of("metric", PROBE, {}), split, train)
    return means_and_errors(values) | {"probe_images": len(values[PROBE])} if values else {}


def nll_metrics(vae: VAE, split: Split, bound: Bound, samples: int) -> dict[str, Any]:
    values = nll(vae, split, nll_samples_of(vae, samples))
    return means_and_errors({"nll": values}) | _beside_nll(vae, bound, values, samples)


def _beside_nll(vae: VAE, bound: Bound, values: np.ndarray, samples: int) -> dict[str, Any]:
    return means_and_errors({"gap": bound.neg_elbo - values}) | {
        "nll_samples": nll_samples_of(vae, samples),
        "nll_is_bound": bool(vae.posterior_module.bounded_support),
        "nll_bits_per_dim": bits_per_dim(float(values.mean()), _units(vae)),
    }


@dataclass
class HeldOut:
    """A split to score a model on. Some metrics also need the training split."""

    vae: VAE
    split: Split
    params: Params
    train: Split | None = None
    selects: bool = False  # whether it is the split on which the selection rule ranks models
    built: dict[str, Any] = field(default_factory=dict)  # two splits can share these, and so their work

    @property
    def images(self) -> np.ndarray:
        return self.split["images"]

    def subset(self, count: int) -> "HeldOut":
        return self if len(self.images) <= count else replace(self, split=subset(self.split, count))

    @cached_property
    def chosen(self) -> dict[str, SelectedComponent]:
        """Return the metrics to measure, by name: those that params ask for, and those that every model gets."""
        usual = ["psnr", "ssim", PROBE] if reconstructs_levels(self.vae) else [PROBE]
        usual = ["pasted_auroc", "auroc"] if self.vae.network.patchwise else usual + ([] if self.selects else ["nll"])
        names = [*self.params.evaluate.metrics, *usual]
        found = {name: SelectedComponent.of("metric", name, self.params.evaluate.model_dump()) for name in names}
        if (rule := rule_metric(self.params)) and (self.selects or rule.name not in found):
            found = {rule.name: rule} | found | {rule.name: rule}
        return found

    @cached_property
    def bound(self) -> Bound:
        with progress("ELBO", total=len(self.images), unit=" images") as bar:
            return elbo(self.vae, self.split, self.params.evaluate.elbo_samples, advance=bar.update)

    @cached_property
    def values(self) -> Values:
        """Measure each chosen metric, image by image."""
        by_batch = [one for one in self.chosen.values() if not issubclass(one.cls, SplitMetric)]
        counts = {one.name: min(one.cls.most_images, len(self.images)) for one in by_batch}
        found: Values = {}
        for count in dict.fromkeys(counts.values()):  # metrics of the same images share a pass through the model
            together = [one for one in by_batch if counts[one.name] == count]
            with progress("Metrics", total=count, unit=" images") as bar:
                outputs = sampled_outputs(self.vae, subset(self.split, count))
                found |= measure_batches(self.vae, together, outputs, count, bar.update)
        for one in self.chosen.values():
            if one not in by_batch:
                with self._running(one) as metric:
                    found |= metric(self.vae, self.split, self.train)
        return found

    def baselines(self) -> dict[str, Baseline]:
        """Score the baselines that the chosen metrics bring."""
        found: dict[str, Baseline] = {}
        for name, one in self.chosen.items():
            if issubclass(one.cls, SplitMetric) and name in self.values and self.train is not None:
                with self._running(one) as metric:
                    for baseline, own in metric.baselines(self.vae, self.split, self.train).items():
                        earlier = found[baseline].values if baseline in found else {}
                        found[baseline] = own._replace(values=earlier | own.values)
        return found

    def metrics(self) -> dict[str, Any]:
        """Return the split's entry. Its `seen_in_training` is None if the model does not record its training images."""
        vae, values = self.vae, self.values
        found = bound_metrics(vae, self.bound)
        if vae.network.patchwise:  # whose nats are not of pixels, and whose latents serve no job
            del found["bits_per_dim"]
        else:
            found |= latent_metrics(vae, self.split, self.bound)
        found |= means_and_errors(values)
        slow = [name for name, one in self.chosen.items() if one.cls.most_images < len(self.images)]
        found |= {f"{name}_images": len(values[name]) for name in slow}
        if "nll" in values:
            found |= _beside_nll(vae, self.bound, values["nll"], self.chosen["nll"].arguments()["nll_samples"])
        if PROBE in values:
            found["probe_images"] = len(values[PROBE])
        return found | {"seen_in_training": seen_in_training(self.split, vae.trained_on, vae.about).total}

    @contextmanager
    def _running(self, chosen: SelectedComponent) -> Iterator[SplitMetric]:
        """Give the metric's instance, seeded and under a progress bar."""
        key, label = f"{chosen.name}{chosen.values or ''}", chosen.cls.descriptions(chosen.name)[chosen.name].label
        bar = progress(label, total=len(self.images), unit=" images")
        with torch.no_grad(), seeded(SEED, self.vae.device), reported(chosen.label), bar:
            if key not in self.built:
                self.built[key] = build_metric(self.vae, chosen)
            self.built[key].advance = bar.update
            yield self.built[key]


def _units(vae: VAE) -> Protocol:
    return {"shape": vae.shape, "measure": vae.likelihood.measure}
