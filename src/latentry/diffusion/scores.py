"""Measure how far sets of images are from the test images, in DINOv2's features of whole images."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from latentry.metrics.frechet import FEWEST_FOR_FRECHET, frechet_distance
from latentry.metrics.kernel_distance import kid


def distances(sets: Mapping[str, Tensor], test: Tensor) -> dict[str, dict[str, Any]]:
    """Return each set's KID and Fréchet distance. The latter is biased by size, so it takes as many as `test` has."""
    found = {}
    for name, features in sets.items():
        value, error = kid(features, test)
        found[name] = {"kid": value, "kid_stderr": error, "images": len(features)}
        if len(features) >= len(test) >= FEWEST_FOR_FRECHET:
            found[name]["frechet_dinov2"] = frechet_distance(features[: len(test)], test)
    return found
