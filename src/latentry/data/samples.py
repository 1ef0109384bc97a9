"""Hold an image's values as its file stores them, and turn them into 8-bit levels."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from latentry.data.statuses import Unreadable

MAX_PIXELS = 80_000_000
MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}  # Pillow's, by the number of channels


@dataclass(frozen=True)
class Samples:
    values: np.ndarray  # (H, W, C)
    mode: str
    top: int | None = None  # the value of white. None for 16-bit values, whose range the whole set decides
    zero_is_white: bool = False
    orientation: int = 1  # as in EXIF

    def __post_init__(self) -> None:
        if not (self.values.min() >= 0 and self.values.max() <= (self.top or 65535)):
            raise Unreadable("values out of range")

    @property
    def colours(self) -> np.ndarray:
        """Return the values without alpha."""
        return self.values[..., :-1] if self.mode[-1] in "Aa" else self.values

    def levels(self, bit_depth: int = 16) -> np.ndarray:
        """Scale the values to uint8 (H, W, 1 or 3), upright and over white, clipping those above the range."""
        top = self.top or 2**bit_depth - 1
        bands = []
        for number, band in enumerate(np.moveaxis(self.values, 2, 0)):
            alpha = number == self.colours.shape[2]
            white = 65535 if alpha and band.max() > top else top  # alpha may fill bits that the colours don't
            if self.zero_is_white and not alpha:
                band = white - np.minimum(band.astype(np.float32), white)
            if white == 65535 and self.mode != "L":  # as Pillow reads such files
                band = band.astype(np.uint16) >> 8
            else:
                band = np.rint(np.minimum(band.astype(np.float32), white) * (255 / white))
            bands.append(Image.fromarray(band.astype(np.uint8)))
        image = Image.merge(self.mode, bands)
        image.getexif()[ExifTags.Base.Orientation] = self.orientation
        ImageOps.exif_transpose(image, in_place=True)
        return flatten(image.convert(self.mode.upper()))


class Header(NamedTuple):
    """A header holds what a file says before it is decoded."""

    size: tuple[int, int]  # (height, width), upright
    colour: bool
    sixteen_bit: bool
    read: Callable[[], np.ndarray | Samples]


def upright_size(height: int, width: int, orientation: int) -> tuple[int, int]:
    return (width, height) if orientation in (5, 6, 7, 8) else (height, width)


def flatten(image: Image.Image) -> np.ndarray:
    """Convert an image to uint8 (H, W, 1 or 3), over white. Grey content has one channel."""
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    pixels = np.asarray(image.convert("RGB"))
    grey = np.array_equal(pixels[..., 0], pixels[..., 1]) and np.array_equal(pixels[..., 0], pixels[..., 2])
    return pixels[..., :1] if grey else pixels
