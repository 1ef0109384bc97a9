"""Score two models on the same held-out images, with the same pixels and noise, so that their difference is paired."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from latentry.config.schema import Params
from latentry.console import progress
from latentry.data.prepared import Prepared
from latentry.errors import UserError
from latentry.evaluation.protocol import OF_THE_DATA, Protocol, mismatch
from latentry.evaluation.rule_metric import rule_values
from latentry.metrics.elbo import elbo
from latentry.metrics.sampling import stderr
from latentry.models.vae import VAE

FEWEST_IMAGES = 10  # on fewer, a comparison is noise
CONFIDENCE = 0.95


class Scored(NamedTuple):
    per_image: dict[str, np.ndarray]
    active_units: int

    @property
    def means(self) -> dict[str, Any]:
        return {name: float(values.mean()) for name, values in self.per_image.items()}


def protocol_of(vae: VAE) -> Protocol:
    """All of it but the images."""
    given = {"conditional": True} if vae.classes else {}
    return {"pixels": vae.pixels, "measure": str(vae.likelihood.measure), "shape": list(vae.shape), **given}


def require_protocol(vae: VAE, protocol: Protocol) -> None:
    if differences := mismatch(protocol_of(vae), protocol, ignore=OF_THE_DATA):
        raise UserError(f"its protocol differs ({differences})")


def unseen(data: Prepared, *trained_on: np.ndarray) -> np.ndarray:
    """Which validation images are in none of these training sets."""
    seen = np.isin(data.digests("validation"), np.concatenate(trained_on))
    if seen.any() and (~seen).sum() < FEWEST_IMAGES:
        raise UserError(f"it was trained on {seen.sum():,} of the {len(seen):,} validation images")
    return ~seen


def score(vae: VAE, params: Params, data: Prepared, chosen: np.ndarray) -> Scored:
    """The ELBO's terms and the selection rule's metric, on the `chosen` validation images."""
    images = data.images("validation")[chosen]
    labels = vae.known_classes.matched(data.labels("validation")[chosen], data.classes)
    with progress("ELBO", total=len(images), unit=" images") as bar:
        bound = elbo(vae, images, params.evaluate.elbo_samples, advance=bar.update, labels=labels)
    terms = {"neg_elbo": bound.neg_elbo, "reconstruction": bound.reconstruction, "kl": bound.kl}
    train = data.images("train"), data.labels("train")
    return Scored(terms | rule_values(vae, params, images, labels, train), bound.active_units)


def margins(baseline: Scored, candidate: Scored) -> dict[str, float]:
    """For each metric, half the width of Student's interval for the mean difference."""
    differences = {name: values - baseline.per_image[name] for name, values in candidate.per_image.items()}
    if len(differences["kl"]) < 2:
        raise UserError("One validation image cannot give an interval. Add more.")
    quantile = float(stdtrit(len(differences["kl"]) - 1, (1 + CONFIDENCE) / 2))
    return {name: quantile * (stderr(values) or 0) for name, values in differences.items()}
