"""Find nearest neighbours, among vectors or among images."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

LONGEST_SIDE, BATCH_VALUES, BATCH_IMAGES = 64, 1 << 22, 4096


class Nearest(NamedTuple):
    distances: np.ndarray
    rows: np.ndarray


def nearest(vectors: Tensor, among: Iterable[Tensor]) -> Nearest:
    """Find the nearest row for each of `vectors` (N, D), by Euclidean distance. `among` gives the rows in batches."""
    least, rows, start = torch.full((len(vectors),), math.inf), torch.zeros(len(vectors), dtype=torch.long), 0
    for batch in among:
        distances, found = torch.cdist(vectors, batch).min(1)
        rows, least = torch.where(distances < least, start + found, rows), distances.minimum(least)
        start += len(batch)
    return Nearest(least.double().numpy(), rows.numpy())


def nearest_images(images: Tensor, among: np.ndarray) -> Nearest:
    """Find the nearest of the uint8 images `among` for each of `images`, which are in [0, 1]."""
    return nearest(_flattened(images.cpu()), pixel_vectors(among))


def pixel_vectors(images: np.ndarray) -> Iterator[Tensor]:
    """Yield uint8 images as batches of vectors. Those over LONGEST_SIDE pixels a side are averaged down."""
    step = max(1, min(BATCH_IMAGES, BATCH_VALUES // images[0].size))
    for start in range(0, len(images), step):
        yield _flattened(torch.tensor(images[start : start + step]) / 255)


def _flattened(x: Tensor) -> Tensor:
    factor = math.ceil(max(x.shape[2:]) / LONGEST_SIDE)
    return (F.avg_pool2d(x, factor, ceil_mode=True) if factor > 1 else x).flatten(1)
