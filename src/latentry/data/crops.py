"""Crops of the training images at several scales, cut while each image is decoded, and kept on disk.

crops.npy is uint8 (crops, C, H, W), and crop-rows.npy has the row of each crop's image, in ascending order.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from latentry.config.schema import Data, Shape
from latentry.data.npy import npy_writer

FILES = ("crops.npy", "crop-rows.npy")
AUTO_COUNT, AUTO_BYTES = 16, 1 << 30
UNSCALED_SHARE = 0.4
PLASTIC = 1.324717957  # its inverse powers are the steps of a sequence that covers a square evenly


class Crops(NamedTuple):
    images: np.ndarray
    rows: np.ndarray

    @classmethod
    def open(cls, folder: Path) -> "Crops | None":
        return cls(*(np.load(folder / name, "r") for name in FILES)) if (folder / FILES[0]).exists() else None

    def bounds(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where the crops of each of `rows` start and stop."""
        rows = rows.astype(self.rows.dtype)
        return np.searchsorted(self.rows, rows), np.searchsorted(self.rows, rows, "right")


@contextmanager
def crops_writer(folder: Path, shape: tuple[int, ...]) -> Iterator[Callable[[int, np.ndarray], None]]:
    """Gives a function that appends the crops of a row. If there are none, no file is left."""
    images, rows = (folder / name for name in FILES)
    count = 0
    with npy_writer(images, np.uint8, (0, *shape)) as add_images, npy_writer(rows, np.int32, (0,)) as add_rows:

        def add(row: int, crops: np.ndarray) -> None:
            nonlocal count
            if len(crops):
                add_images(crops)
                add_rows([row] * len(crops))
                count += len(crops)

        yield add
    if not count:
        images.unlink()
        rows.unlink()


def crops_each(data: Data, images: int, shape: Shape) -> int:
    """The most crops that one image gives."""
    if data.crops == "auto":
        return min(max(AUTO_BYTES // (max(images, 1) * math.prod(shape)), 1), AUTO_COUNT)
    return data.crops


def cut_crops(pixels: np.ndarray, shape: Shape, most: int, seed: int) -> np.ndarray:
    """(crops, C, H, W) of an image (H, W, C). One that is little larger than `shape` gives few, and a smaller, none.

    Some keep the image's own resolution. The others' scales run geometrically from that to the whole shorter side.
    """
    channels, height, width = shape
    high, wide = pixels.shape[:2]
    largest = min(high / height, wide / width) if most else 0
    count = min(most, math.ceil(2 * high * wide / (height * width)) - 2) if largest >= 1 else 0
    crops = np.empty((count, *shape), np.uint8)
    if not count:
        return crops
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).convert("L" if channels == 1 else "RGB")
    start, down, across = np.random.default_rng(seed).random(3)
    for number in range(count):
        scale = largest ** max(((number + start) / count - UNSCALED_SHARE) / (1 - UNSCALED_SHARE), 0)
        rows, columns = round(height * scale), round(width * scale)
        top = int((down + number / PLASTIC) % 1 * (high - rows + 1))
        left = int((across + number / PLASTIC**2) % 1 * (wide - columns + 1))
        crop = image.resize((width, height), Image.Resampling.BICUBIC, (left, top, left + columns, top + rows), 3)
        crops[number] = np.atleast_3d(np.asarray(crop)).transpose(2, 0, 1)
    return crops
