"""Hold an image's values as its file stores them, and turn them into 8-bit levels."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from latentry.data.statuses import Unreadable

MAX_PIXELS = 80_000_000
BANDS = "bands"  # the mode of channels that are no colours
ALPHA_SHARE = 0.75  # of an alpha channel, at least this much is fully opaque or fully transparent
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
    def has_alpha(self) -> bool:
        return self.mode[-1] in "Aa"

    @property
    def colours(self) -> np.ndarray:
        """Return the values without alpha."""
        return self.values[..., :-1] if self.has_alpha else self.values

    def levels(self, bit_depth: int = 16) -> np.ndarray:
        """Scale the values to uint8 (H, W, C), upright and over white, clipping those above the range."""
        bands = self._bands(bit_depth)
        if self.mode == BANDS:
            return np.dstack([np.asarray(band) for band in bands])
        return flatten(Image.merge(self.mode, bands).convert(self.mode.upper()))

    def rgba(self, bit_depth: int = 16) -> np.ndarray:
        """Scale the values as `levels` does, but keep their transparency, as (H, W, 4)."""
        return np.asarray(Image.merge(self.mode, self._bands(bit_depth)).convert(self.mode.upper()).convert("RGBA"))

    def _bands(self, bit_depth: int) -> list[Image.Image]:
        top = self.top or 2**bit_depth - 1
        bands = []
        for number, band in enumerate(np.moveaxis(self.values, 2, 0)):
            alpha = number == self.colours.shape[2]
            white = 65535 if alpha and band.max() > top else top  # alpha may fill bits that the colours don't
            if self.zero_is_white and not alpha:
                band = white - np.minimum(band.astype(np.float32), white)
            if white == 65535 and self.mode != "L":  # as Pillow reads such files
                band = band.astype(np.uint16) >> 8
            elif white != 255 or band.dtype != np.uint8:
                band = np.rint(np.minimum(band.astype(np.float32), white) * (255 / white))
            bands.append(image := Image.fromarray(band.astype(np.uint8)))
            if self.orientation != 1:
                image.getexif()[ExifTags.Base.Orientation] = self.orientation
                ImageOps.exif_transpose(image, in_place=True)
        return bands


class Header(NamedTuple):
    """A header holds what a file says before it is decoded."""

    size: tuple[int, int]  # (height, width), upright
    channels: int  # without transparency, unless the file may have a fourth band in its place
    sixteen_bit: bool
    read: Callable[[], np.ndarray | Samples]


def upright_size(height: int, width: int, orientation: int) -> tuple[int, int]:
    return (width, height) if orientation in (5, 6, 7, 8) else (height, width)


def flatten(image: Image.Image) -> np.ndarray:
    """Convert an image to uint8 (H, W, 1 or 3), over white. Grey content has one channel."""
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode == "L":
        return np.asarray(image)[..., None]
    return without_false_colour(np.asarray(image if image.mode == "RGB" else image.convert("RGB")))


def without_false_colour(pixels: np.ndarray) -> np.ndarray:
    """Return (H, W, 1) for an image whose channels are all equal. One pixel settles that for most in colour."""
    if pixels.shape[2] == 1 or len(set(pixels[len(pixels) // 2, pixels.shape[1] // 2].tolist())) > 1:
        return pixels
    return pixels[..., :1] if (pixels[..., :1] == pixels[..., 1:]).all() else pixels


def is_alpha(values: np.ndarray) -> bool:
    """Say whether the last of the four channels of some pixels (..., 4) looks like transparency, or is a band."""
    band, opaque = values[..., 3], values.max()
    return bool(band.max() == opaque and np.mean((band == 0) | (band == opaque)) >= ALPHA_SHARE)
