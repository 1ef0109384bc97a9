"""Measure the metric that `selection.rule` names, where that is not a term of the ELBO."""

import numpy as np

from latentry.config.components import rule_metric
from latentry.config.schema import PROBE, Params
from latentry.data.split import Split, labels_of
from latentry.errors import UserError
from latentry.metrics.base import measure
from latentry.metrics.nll import nll
from latentry.metrics.probe import Probe, can_probe
from latentry.models.vae import VAE


def require_rule_labels(params: Params, train: Split, validation: Split) -> None:
    if params.selection.rule == PROBE and not can_probe(labels_of(train), labels_of(validation)):
        raise UserError(
            f"selection.rule {PROBE} needs labels: two classes or more in training, and validation images of them. "
            "Put the images in a folder for each class, give an array its labels, or choose another rule."
        )


def rule_values(vae: VAE, params: Params, split: Split, train: Split) -> dict[str, np.ndarray]:
    """Its value for each image, under its key in metrics.json. Empty for the rules `elbo` and `distortion`."""
    if params.selection.rule == "nll":
        samples = params.selection.nll_samples if vae.posterior_module.stochastic else 1
        return {"nll": nll(vae, split, samples)}
    if params.selection.rule == PROBE:
        require_rule_labels(params, train, split)
        return {PROBE: Probe.of_latents(vae, train).correct(split)}
    if (chosen := rule_metric(params)) is None:
        return {}
    if (values := measure(vae, [chosen], split, train).get(chosen.name)) is None:
        count = len(split["images"])
        raise UserError(f"{chosen.label} needs more validation images than {count}. Add images, or change it.")
    if not np.isfinite(values).all():
        raise UserError(f"{chosen.label} is not finite for some image, so it cannot rank models. Fix that metric.")
    return {chosen.name: values}


def rule_means(vae: VAE, params: Params, split: Split, train: Split) -> dict[str, float]:
    return {name: float(values.mean()) for name, values in rule_values(vae, params, split, train).items()}
