"""Score two models on the same held-out images, with the same pixels and noise, so that their difference is paired."""

from typing import Any, NamedTuple

import numpy as np

from latentry.config.schema import Params
from latentry.console import progress
from latentry.data.prepared import Prepared
from latentry.data.seen import Seen
from latentry.data.split import take
from latentry.errors import UserError
from latentry.evaluation.gate import margin
from latentry.evaluation.protocol import OF_THE_DATA, Protocol, mismatch
from latentry.evaluation.rule_metric import rule_values
from latentry.metrics.elbo import elbo
from latentry.models.vae import VAE

MIN_UNSEEN_IMAGES = 10  # on fewer, a comparison is noise


class PerImageScores(NamedTuple):
    per_image: dict[str, np.ndarray]
    active_units: int

    @property
    def means(self) -> dict[str, Any]:
        return {name: float(values.mean()) for name, values in self.per_image.items()}


def protocol_of(vae: VAE) -> Protocol:
    """Return the part of a protocol that the model decides, which is all but the images."""
    given = {"conditional": True} if vae.classes else {}
    return {"pixels": vae.pixels, "measure": str(vae.likelihood.measure), "shape": list(vae.shape), **given}


def require_protocol(vae: VAE, protocol: Protocol) -> None:
    if differences := mismatch(protocol_of(vae), protocol, ignore=OF_THE_DATA):
        raise UserError(f"its protocol differs ({differences})")


def unseen(*found: Seen) -> np.ndarray:
    """Mark the validation images that none of the models is known to have been trained on."""
    seen = np.logical_or.reduce([one.mask for one in found])
    if seen.any() and (~seen).sum() < MIN_UNSEEN_IMAGES:
        raise UserError(f"it was trained on {seen.sum():,} of the {len(seen):,} validation images")
    return ~seen


def score(vae: VAE, params: Params, data: Prepared, chosen: np.ndarray) -> PerImageScores:
    """Measure the ELBO's terms and the selection rule's metric on the `chosen` validation images."""
    split = take(data.split("validation"), chosen)
    split["labels"] = vae.known_classes.matched(split["labels"], data.classes)
    with progress("ELBO", total=int(chosen.sum()), unit=" images") as bar:
        bound = elbo(vae, split, params.evaluate.elbo_samples, advance=bar.update)
    terms = {"neg_elbo": bound.neg_elbo, "reconstruction": bound.reconstruction, "kl": bound.kl}
    return PerImageScores(terms | rule_values(vae, params, split, data.split("train")), bound.active_units)


def margins(baseline: PerImageScores, candidate: PerImageScores) -> dict[str, float]:
    """Return, for each metric, half the width of the confidence interval for the mean difference."""
    differences = {name: values - baseline.per_image[name] for name, values in candidate.per_image.items()}
    if len(differences["kl"]) < 2:
        raise UserError("One validation image cannot give an interval. Add more.")
    return {name: margin(values) for name, values in differences.items() if len(values) > 1}
