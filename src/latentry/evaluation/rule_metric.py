"""Measure the metric that `selection.rule` names, where that is not a term of the ELBO."""

from typing import Any

import numpy as np

from latentry.config.components import SelectedComponent, rule_metric
from latentry.config.schema import PROBE, Params
from latentry.data.split import Split, labels_of
from latentry.errors import UserError
from latentry.evaluation.gate import group_means
from latentry.metrics.auroc import defective_in
from latentry.metrics.base import Values, measure
from latentry.metrics.probe import can_probe
from latentry.metrics.sampling import stderr
from latentry.models.vae import VAE


def require_rule_labels(params: Params, train: Split, validation: Split) -> None:
    if params.selection.rule == PROBE and not can_probe(labels_of(train), labels_of(validation)):
        raise UserError(
            f"selection.rule {PROBE} needs labels: two classes or more in training, and validation images of them. "
            "Put the images in a folder for each class, give an array its labels, or choose another rule."
        )
    if params.selection.rule == "auroc" and not defective_in(validation).any():
        raise UserError(
            "selection.rule auroc needs defects among the validation images, in a class that data.good does not have. "
            "Add some, or set selection.rule to pasted_auroc."
        )


def rule_values(vae: VAE, params: Params, split: Split, train: Split) -> Values:
    """Return the values of the rule's metric, by key of metrics.json. The rules `elbo` and `distortion` have none."""
    if (chosen := rule_metric(params)) is None:
        return {}
    require_rule_labels(params, train, split)
    return require_rule_values(chosen, measure(vae, chosen, split, train), split)


def require_rule_values(chosen: SelectedComponent, values: Values, split: Split) -> Values:
    """Return `values`, unless the rule's metric is missing from them or is not finite."""
    if chosen.name not in values:
        count = len(split["images"])
        raise UserError(f"{chosen.label} needs more validation images than {count}. Add images, or change it.")
    if not np.isfinite(values[chosen.name]).all():
        raise UserError(f"{chosen.label} is not finite for some image, so it cannot rank models. Fix that metric.")
    return values


def rule_means(vae: VAE, params: Params, split: Split, train: Split) -> dict[str, Any]:
    """Return the means of `rule_values`, and the `group_means` of the rule's metric, by which trials are paired.

    A metric of samples is noisy enough to come with its standard error.
    """
    if (chosen := rule_metric(params)) is None:
        return {}
    values = rule_values(vae, params, split, train)
    found = {name: float(each.mean()) for name, each in values.items()}
    if chosen.cls.judges == "samples":
        found[f"{chosen.name}_stderr"] = stderr(values[chosen.name]) or 0
    return found | {"group_means": group_means(values[chosen.name])}
