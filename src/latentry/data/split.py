"""A split is a mapping of named columns, each with a row for every image.

It always has `images`, which are uint8 (N, C, H, W). A prepared split also has `labels` and `digests`, and a loss
term can add a column of its own.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

Split = Mapping[str, np.ndarray]


def take(split: Split, rows: Any) -> dict[str, np.ndarray]:
    """Return the same `rows` of every column. They can be a slice, a mask or a list of indices."""
    return {name: column[rows] for name, column in split.items()}


def subset(split: Split, count: int) -> Split:
    """Return at most `count` images, taken at even steps, since a split can be in class order."""
    return {name: evenly_spaced(column, count) for name, column in split.items()}


def evenly_spaced(column: np.ndarray, count: int) -> np.ndarray:
    """Return `count` rows at even steps, or all of them if there are fewer."""
    return column if len(column) <= count else column[np.arange(count) * len(column) // count]


def numeric(split: Split) -> dict[str, np.ndarray]:
    """Return the columns that a tensor can hold, which leaves out `captions`."""
    return {name: column for name, column in split.items() if column.dtype != object}


def labels_of(split: Split) -> np.ndarray:
    """Return the class numbers, in which -1 stands for an image without a class."""
    return split["labels"] if "labels" in split else np.full(len(split["images"]), -1)
