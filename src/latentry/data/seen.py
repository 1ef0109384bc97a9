"""Record which images a model was trained on, and find them again at any size.

The record, `vae.trained_on`, is int64 (images, 3). Its columns are the digest of the image as the model got it, the
digest of its content before resizing, and the digest of the shape that it was resized to. Formats up to 3 kept only the
first column, which identifies an image at one shape alone.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from latentry import fileio
from latentry.data.split import Split

UNKNOWN = -1  # digests are never negative


class Seen(NamedTuple):
    mask: np.ndarray  # the images that the model is known to have been trained on
    complete: bool  # False if it may have been trained on others of them too

    @property
    def total(self) -> int | None:
        """Count the images that the model was trained on, or return None if that cannot be told."""
        return int(self.mask.sum()) if self.complete else None


def seen_in_training(split: Split, trained_on: np.ndarray | None, config: Mapping[str, Any]) -> Seen:
    """Find the images of `split` that a model was trained on. `config` is the model's, as in `vae.about`."""
    if trained_on is None:
        return Seen(np.zeros(len(split["digests"]), bool), False)
    digests, contents, shapes = current_record(trained_on, config).T
    known = np.concatenate([digests, contents[contents != UNKNOWN]])
    mask = np.isin(split["digests"], known) | np.isin(split["contents"], known)
    by_content = (contents != UNKNOWN) & np.all(split["contents"] != UNKNOWN)
    return Seen(mask, bool(np.all(by_content | (shapes == _shape_digest(split["images"].shape[1:])))))


def training_record(split: Split, inherited: np.ndarray | None = None) -> np.ndarray:
    """Record the images of `split`, together with those of a parent's current record."""
    shapes = np.full(len(split["digests"]), _shape_digest(split["images"].shape[1:]))
    record = np.stack([split["digests"], split["contents"], shapes], 1)
    return np.unique(record if inherited is None else np.concatenate([inherited, record]), axis=0)


def current_record(trained_on: np.ndarray, config: Mapping[str, Any]) -> np.ndarray:
    """Give an older format's record today's columns. Such a model's ancestors may have been of any shape."""
    if trained_on.ndim == 2:
        return trained_on
    shape = _shape_digest(config["shape"]) if "shape" in config and "lineage" not in config else UNKNOWN
    return np.stack(np.broadcast_arrays(trained_on, UNKNOWN, shape), 1)


def _shape_digest(shape: Sequence[int]) -> int:
    return int(fileio.digest(list(shape)), 16) >> 1
