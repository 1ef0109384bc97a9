"""The range of a set's 16-bit images. Cameras and scanners often fill only 10, 12 or 14 of those bits."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

BIT_DEPTHS = (8, 10, 12, 14, 16)
NEARLY_BLACK = 1 << 12  # at 16 bits, this value is level 16 of 255


@dataclass(frozen=True)
class Peak:
    """The brightest value of some 16-bit images. Peaks add up."""

    value: int = 0
    path: str = ""  # of an image that holds the value
    images: int = 0
    dark_images: int = 0  # nearly black at 16 bits, but for a pixel in a thousand

    @classmethod
    def of(cls, values: np.ndarray, path: str) -> "Peak":
        dark = np.count_nonzero(values >= NEARLY_BLACK) <= 1 + values.size // 1000
        return cls(int(values.max()), path, 1, int(dark))

    @classmethod
    def over(cls, peaks: Iterable["Peak"]) -> "Peak":
        return sum(peaks, cls())

    def __add__(self, other: "Peak") -> "Peak":
        top = self if self.images and self.value >= other.value else other
        return Peak(top.value, top.path, self.images + other.images, self.dark_images + other.dark_images)

    @property
    def bit_depth(self) -> int | None:
        """The smallest usual depth that holds every value. None if there are no 16-bit images."""
        return next(depth for depth in BIT_DEPTHS if self.value < 1 << depth) if self.images else None

    @property
    def is_stray(self) -> bool:
        """Whether a few values, such as hot pixels, would leave nine images in ten nearly black."""
        return self.bit_depth == 16 and self.dark_images >= 0.9 * self.images
