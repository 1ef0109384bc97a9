"""Lay a model's maps over the images that they are of."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from latentry.anomaly.statistics import COSTLIEST_PATCH, WORST_PATCH, names_of
from latentry.data.preprocessing import Preprocessing


def coverage(preprocessing: Preprocessing, size: Sequence[int]) -> float:
    """Return the share of an image of this (height, width) that the model sees."""
    left, top, right, bottom = preprocessing.boxes(size)[0]
    return (right - left) * (bottom - top) / (size[0] * size[1])


def over_image(values: np.ndarray, preprocessing: Preprocessing, size: Sequence[int]) -> np.ndarray:
    """Turn a map of the model's input into one of the whole image at `size`, with NaN where that was cropped off."""
    kept, filled = preprocessing.boxes(size)
    left, top = int(kept[0]), int(kept[1])
    right, bottom = max(round(kept[2]), left + 1), max(round(kept[3]), top + 1)
    whole = np.full(size, np.nan, np.float32)
    own = Image.fromarray(values).crop(filled)
    whole[top:bottom, left:right] = np.asarray(own.resize((right - left, bottom - top), Image.Resampling.BILINEAR))
    return whole


def usual_range(reference: np.ndarray, pixels: int) -> tuple[float, float]:
    """Return a value that is ordinary in the reference images' maps, and one that few of them reach."""
    if WORST_PATCH in names_of(reference):
        low, high = np.quantile(reference[WORST_PATCH], [0.5, 0.95])
    else:
        mean = np.median(reference["neg_elbo"]) / pixels
        low, high = mean + (np.median(reference[COSTLIEST_PATCH]) - mean) * np.array([0.6, 1.6])
    return float(low), float(max(high, low + 1e-3))
