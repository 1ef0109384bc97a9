"""A baseline for binary images: each pixel is 1 as often as it is in the training images, whatever the others are."""

import numpy as np

from latentry.config.schema import Pixels
from latentry.data.pixels import FixedPixels
from latentry.data.split import evenly_spaced

FITTED_VALUES, BATCH_VALUES = 1 << 26, 1 << 20


def independent_pixels(train: np.ndarray, images: np.ndarray, pixels: Pixels) -> np.ndarray:
    """Return the exact NLL in nats of each of the uint8 `images`, binarised as a model's evaluation does it."""
    train = evenly_spaced(train, max(1, FITTED_VALUES // train[0].size))
    ones = train.sum(0) / 255 if pixels == "dynamic" else (train > 127).sum(0)
    chance = ((ones + 0.5) / (len(train) + 1)).ravel()  # so that a pixel that was never on still can be
    fixed, step = FixedPixels(pixels), max(1, BATCH_VALUES // len(chance))
    batches = (fixed(images[start : start + step]).flatten(1).numpy() for start in range(0, len(images), step))
    return np.concatenate([-x @ np.log(chance / (1 - chance)) for x in batches]) - np.log1p(-chance).sum()
