"""The statistics of a project's own images: the reference that a model carries, and the strangest in a split."""

import math

import numpy as np

from latentry.anomaly.scorer import MOST, Scorer
from latentry.anomaly.statistics import statistics
from latentry.data.split import Split, evenly_spaced
from latentry.models.vae import VAE

MIN_SCORED_IMAGES, MOST_VALUES = 500, 1 << 24  # these bound the time that either takes
SHOWN = 12


def reference_for(vae: VAE, validation: np.ndarray) -> np.ndarray:
    return statistics(vae, evenly_spaced(validation, min(MOST, _affordable(vae))))


def strangest(vae: VAE, scorer: Scorer, split: Split) -> dict[str, np.ndarray]:
    """Return the `index` and `anomaly` of a split's strangest images, and how many were `scored`."""
    images, digests = split["images"], split["digests"]
    chosen = evenly_spaced(np.arange(len(images)), _affordable(vae))
    known = np.isin(digests[chosen], scorer.reference["digest"])
    rows = np.empty(len(chosen), scorer.reference.dtype)
    rows[known] = scorer.reference[np.searchsorted(scorer.reference["digest"], digests[chosen[known]])]
    if not known.all():
        rows[~known] = statistics(vae, images[chosen[~known]])
    anomaly = scorer(rows).anomaly
    top = np.argsort(-anomaly, kind="stable")[:SHOWN]
    return {"index": chosen[top], "anomaly": anomaly[top], "scored": np.array([len(rows)])}


def _affordable(vae: VAE) -> int:
    return max(MIN_SCORED_IMAGES, MOST_VALUES // math.prod(vae.shape) // (1 + len(vae.classes)))
