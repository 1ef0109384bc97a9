"""Measure the metric that `selection.rule` names, where that is not a term of the ELBO."""

import numpy as np

from latentry.config.components import rule_metric
from latentry.config.schema import Params
from latentry.errors import UserError
from latentry.metrics.base import measure
from latentry.metrics.nll import nll
from latentry.models.vae import VAE


def rule_values(vae: VAE, params: Params, images: np.ndarray, labels: np.ndarray) -> dict[str, np.ndarray]:
    """Its value for each image, under its key in metrics.json. Empty for the rules `elbo` and `distortion`."""
    if params.selection.rule == "nll":
        samples = params.selection.nll_samples if vae.posterior_module.stochastic else 1
        return {"nll": nll(vae, images, samples, labels=labels)}
    if (chosen := rule_metric(params)) is None:
        return {}
    if (values := measure(vae, [chosen], images, labels).get(chosen.name)) is None:
        raise UserError(f"{chosen.label} needs more validation images than {len(images)}. Add images, or change it.")
    if not np.isfinite(values).all():
        raise UserError(f"{chosen.label} is not finite for some image, so it cannot rank models. Fix that metric.")
    return {chosen.name: values}


def rule_means(vae: VAE, params: Params, images: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    return {name: float(values.mean()) for name, values in rule_values(vae, params, images, labels).items()}
