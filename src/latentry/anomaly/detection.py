"""Say how well scores find the defects among labelled images."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from latentry.metrics.ranking import auroc_values
from latentry.metrics.sampling import stderr


class Kind(NamedTuple):
    name: str
    images: int
    flagged: float  # the share
    auroc: float | None = None  # against the good images
    stderr: float | None = None


def by_kind(
    anomaly: np.ndarray, flagged: np.ndarray, labels: np.ndarray, defective: np.ndarray, classes: Sequence[str]
) -> list[Kind]:
    """Return a row for the good images, one for all defects, and one for each kind. Without both, there are none."""
    if defective.all() or not defective.any():
        return []
    kinds = [(classes[label], labels == label) for label in np.unique(labels[defective])]
    found = [Kind("Good", int((~defective).sum()), float(flagged[~defective].mean()))]
    for name, own in kinds if len(kinds) == 1 else [("All kinds", defective), *kinds]:
        values = auroc_values(anomaly[own | ~defective], own[own | ~defective])
        found.append(Kind(name, int(own.sum()), float(flagged[own].mean()), float(values.mean()), stderr(values)))
    return found
