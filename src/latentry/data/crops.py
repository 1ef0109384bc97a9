"""Keep on disk the crops of the training images, which are cut at several scales while each image is decoded.

crops.npy is uint8 (crops, C, H, W), and crop-rows.npy has the row of each crop's image, in ascending order.
The masks of held-out images are kept in the same way.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from latentry.config.schema import Data, Shape
from latentry.data.npy import npy_writer

FILES = ("crops.npy", "crop-rows.npy")
MASK_FILES = ("masks.npy", "mask-rows.npy")
AUTO_COUNT, AUTO_BYTES = 16, 1 << 30


class Crops(NamedTuple):
    images: np.ndarray
    rows: np.ndarray

    @classmethod
    def open(cls, folder: Path, files: tuple[str, str] = FILES) -> "Crops | None":
        return cls(*(np.load(folder / name, "r") for name in files)) if (folder / files[0]).exists() else None

    def bounds(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return where the crops of each of `rows` start and stop."""
        rows = rows.astype(self.rows.dtype)
        return np.searchsorted(self.rows, rows), np.searchsorted(self.rows, rows, "right")


@contextmanager
def crops_writer(
    folder: Path, shape: tuple[int, ...], files: tuple[str, str] = FILES
) -> Iterator[Callable[[int, np.ndarray], None]]:
    """Yield a function that appends the crops of a row. If there are none, no file is left."""
    images, rows = (folder / name for name in files)
    with npy_writer(images, np.uint8, (0, *shape)) as add_images, npy_writer(rows, np.int32, (0,)) as add_rows:

        def add(row: int, crops: np.ndarray) -> None:
            if len(crops):
                add_images(crops)
                add_rows([row] * len(crops))

        yield add
    if not len(np.load(rows)):
        images.unlink()
        rows.unlink()


def crops_each(data: Data, images: int, shape: Shape) -> int:
    """Return the most crops that one image gives."""
    if data.crops == "auto":
        return min(max(AUTO_BYTES // (max(images, 1) * math.prod(shape)), 1), AUTO_COUNT)
    return data.crops
