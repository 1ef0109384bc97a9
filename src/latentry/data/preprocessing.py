"""Fit a decoded image to a model's channels and size."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image

from latentry.config.schema import Data, Resize, Shape
from latentry.data.samples import Samples
from latentry.data.source import Source, default_size
from latentry.data.statuses import Unreadable

OWN_SIZE = (0, 0)  # as a shape's sides: each image keeps its own
UNSCALED_SHARE = 0.4
PLASTIC = 1.324717957  # its inverse powers are the steps of a sequence that covers a square evenly

Box = tuple[float, float, float, float]  # left, top, right, bottom


@dataclass(frozen=True)
class Preprocessing:
    """These settings turn an image into a model's input. A saved model remembers them."""

    shape: Shape
    bit_depth: int | None = None  # at which 16-bit images are read. None leaves that to the images
    resize: Resize = "crop"
    alpha: bool = False  # whether the fourth channel is transparency

    @classmethod
    def for_training(cls, source: Source, data: Data) -> "Preprocessing":
        """Choose the settings as the params say, and otherwise as the images suggest."""
        shape = (data.channels or source.usual_channels, *(data.sides or default_size(source.sizes)))
        alpha = data.channels == 4 and source.usual_channels in (1, 3)
        return cls(shape, data.bit_depth or source.peak.bit_depth, data.resize, alpha)

    @classmethod
    def of(cls, shape: Sequence[int], about: Mapping[str, Any]) -> "Preprocessing":
        """Read the settings of a saved model, from `vae.shape` and `vae.about`."""
        channels, height, width = shape
        return cls(
            (channels, height, width), about.get("bit_depth"), about.get("resize", "crop"), bool(about.get("alpha"))
        )

    @property
    def keeps_size(self) -> bool:
        return self.shape[1:] == OWN_SIZE

    def at_own_size(self) -> "Preprocessing":
        return replace(self, shape=(self.shape[0], *OWN_SIZE))

    def boxes(self, size: Sequence[int]) -> tuple[Box, tuple[int, int, int, int]]:
        """Return the box of an image of this (height, width) that is kept, and the box of the input that it fills."""
        high, wide = size
        height, width = size if self.keeps_size else self.shape[1:]
        kept, filled = (0.0, 0.0, float(wide), float(high)), (0, 0, width, height)
        if self.resize == "stretch" or wide * height == width * high:
            return kept, filled
        if self.resize == "crop":
            across, down = min(wide, width / height * high), min(high, wide / (width / height))
            left, top = (wide - across) / 2, (high - down) / 2
            return (left, top, left + across, top + down), filled
        scale = min(height / high, width / wide)
        across, down = max(1, round(wide * scale)), max(1, round(high * scale))
        left, top = (width - across) // 2, (height - down) // 2
        return kept, (left, top, left + across, top + down)

    def with_channels(self, image: np.ndarray | Samples) -> np.ndarray:
        """Convert an image to uint8 (H, W, C). Of more channels than the shape has, the first are kept."""
        channels = self.shape[0]
        if isinstance(image, Samples):
            depth = self.bit_depth or 16
            image = image.rgba(depth) if channels == 4 and image.has_alpha else image.levels(depth)
        found = image.shape[2]
        if found == 3 and channels == 1:
            return np.asarray(Image.fromarray(image).convert("L"))[..., None]
        if found in (1, 3) and self.alpha:
            return np.asarray(Image.fromarray(image[..., 0] if found == 1 else image).convert("RGBA"))
        if found == 1 and channels == 3:
            return image.repeat(3, 2)
        if found < channels:
            raise Unreadable(f"too few channels: {found} of {channels}")
        return image[..., :channels]

    def fit(self, pixels: np.ndarray) -> np.ndarray:
        """Fit (H, W, C) to the size, and return (C, H, W)."""
        return self.fit_all([pixels])[0]

    def fit_all(self, images: list[np.ndarray]) -> list[np.ndarray]:
        """Fit each image as `fit` does. Squares of one size are resized together, which is faster if they are small."""
        shapes = {pixels.shape for pixels in images}
        squares = len(shapes) == 1 and all(shape[0] == shape[1] for shape in (*shapes, self.shape[1:]))
        if len(images) > 1 and (self.alpha or not squares):
            return list(map(self.fit, images))
        if images and not self.keeps_size and images[0].shape[:2] != self.shape[1:]:
            kept, (left, top, right, bottom) = self.boxes(images[0].shape[:2])
            resized = self._resized_together(images, (right - left, bottom - top), kept)
            if self.resize == "pad":
                resized = np.pad(
                    resized, ((0, 0), (top, self.shape[1] - bottom), (left, self.shape[2] - right), (0, 0))
                )
            images = list(resized)
        return [np.ascontiguousarray(self._whitened(pixels).transpose(2, 0, 1)) for pixels in images]

    def crops(self, pixels: np.ndarray, most: int, seed: int) -> np.ndarray:
        """Cut (crops, C, H, W) from an image (H, W, C). One little larger than the size gives few, and a smaller, none.

        Some keep the image's own resolution. The others' scales run geometrically from that to the whole shorter side.
        """
        (_, height, width), (high, wide) = self.shape, pixels.shape[:2]
        largest = min(high / height, wide / width)
        count = min(most, math.ceil(2 * high * wide / (height * width)) - 2) if largest >= 1 else 0
        crops, images = np.empty((count, *self.shape), np.uint8), self._images(pixels)
        start, down, across = np.random.default_rng(seed).random(3)
        for number in range(count):
            scale = largest ** max(((number + start) / count - UNSCALED_SHARE) / (1 - UNSCALED_SHARE), 0)
            rows, columns = round(height * scale), round(width * scale)
            top = int((down + number / PLASTIC) % 1 * (high - rows + 1))
            left = int((across + number / PLASTIC**2) % 1 * (wide - columns + 1))
            crop = _resized(images, (width, height), (left, top, left + columns, top + rows), reducing_gap=3)
            crops[number] = self._whitened(crop).transpose(2, 0, 1)
        return crops

    def _resized_together(self, images: list[np.ndarray], size: tuple[int, int], box: Box) -> np.ndarray:
        """Resize to (N, H, W, C). Pillow resizes a square across and then down, so two strips give its pixels."""
        if len(images) == 1:
            return _resized(self._images(images[0]), size, box)[None]
        count, (high, _, channels), (width, height) = len(images), images[0].shape, size
        tall = _resized(self._images(np.concatenate(images)), (width, count * high), (box[0], 0, box[2], count * high))
        wide = tall.reshape(count, high, -1).swapaxes(0, 1).reshape(high, -1, channels)
        wide = _resized(self._images(wide), (count * width, height), (0, box[1], count * width, box[3]))
        return wide.reshape(height, count, width, channels).swapaxes(0, 1)

    def _images(self, pixels: np.ndarray) -> list[Image.Image]:
        """Hand (H, W, C) to Pillow: whole if it is RGB or RGBA, and otherwise a channel at a time."""
        height, width, channels = pixels.shape
        if channels == 3 or (channels == 4 and self.alpha):
            return [Image.frombytes("RGBA"[:channels], (width, height), pixels.tobytes())]
        return [Image.frombytes("L", (width, height), pixels[..., band].tobytes()) for band in range(channels)]

    def _whitened(self, pixels: np.ndarray) -> np.ndarray:
        """Make fully transparent pixels white, so that a model does not learn colours that nobody sees."""
        if self.alpha and pixels.shape[2] == 4:
            return np.where(pixels[..., 3:] == 0, np.array([255, 255, 255, 0], np.uint8), pixels)
        return pixels


def _resized(
    images: list[Image.Image], size: tuple[int, int], box: Box, reducing_gap: float | None = None
) -> np.ndarray:
    parts = [one.resize(size, Image.Resampling.BICUBIC, box, reducing_gap).tobytes() for one in images]
    arrays = [np.frombuffer(part, np.uint8).reshape(size[1], size[0], -1) for part in parts]
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays, 2)
