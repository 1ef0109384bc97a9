"""One picture: read it as a viewer shows it, and fit it to a shape."""

import hashlib
import warnings
from typing import IO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF")
MAX_PIXELS = 80_000_000
TIFF_BITS, TIFF_PHOTOMETRIC, EXIF_ORIENTATION = 258, 262, 274
TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# A file's faults are reported through its status, and damaged metadata does no harm.
warnings.filterwarnings("ignore", module="PIL")


class Unreadable(Exception):
    """Its text is the file's status in the manifest."""


def open_picture(file: IO[bytes]) -> Image.Image:
    """Read the header alone."""
    try:
        image = Image.open(file, formats=FORMATS)
    except UnidentifiedImageError:
        file.seek(0)
        raise Unreadable("not an image" if file.read(1) else "empty") from None
    except Image.DecompressionBombError:
        raise Unreadable("too large") from None
    except Exception:  # Pillow's parsers raise many kinds on damaged files
        raise Unreadable("damaged") from None
    if image.width * image.height > MAX_PIXELS:
        raise Unreadable("too large")
    return image


def _orientation(image: Image.Image) -> int:
    """From EXIF. Pillow turns a TIFF by itself, and a viewer ignores metadata that it cannot read."""
    try:
        stated = image.format != "TIFF" and ("exif" in image.info or "xmp" in image.info)
        return int(image.getexif().get(EXIF_ORIENTATION, 1)) if stated else 1
    except Exception:
        return 1


def shown_size(image: Image.Image) -> tuple[int, int]:
    """(height, width), from the header."""
    return image.size if _orientation(image) in (5, 6, 7, 8) else image.size[::-1]


def may_have_colour(image: Image.Image) -> bool:
    """From the header."""
    if image.mode in ("P", "PA") and image.palette:
        mode, colours = image.palette.getdata()
        step = len(image.palette.rawmode or mode)
        return not colours[0::step] == colours[1::step] == colours[2::step]
    return Image.getmodebase(image.mode) != "L"


def decode(image: Image.Image) -> np.ndarray:
    """uint8 (H, W, 1 or 3): the first frame, upright, scaled to 8 bits, over white. Grey content has one channel."""
    try:
        tags = dict(getattr(image, "tag_v2", {}))
        image.load()
        if turn := TURNS.get(_orientation(image)):
            image = image.transpose(turn)
        if image.mode.startswith(("I", "F")):
            return _deep_grey(image, tags)
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        pixels = np.asarray(image.convert("RGB"))
    except Unreadable:
        raise
    except Exception:
        raise Unreadable("damaged") from None
    grey = np.array_equal(pixels[..., 0], pixels[..., 1]) and np.array_equal(pixels[..., 0], pixels[..., 2])
    return pixels[..., :1] if grey else pixels


def _deep_grey(image: Image.Image, tags: dict) -> np.ndarray:
    values = np.asarray(image, dtype=np.float32)
    top = 1 if image.mode == "F" else 2 ** min(tags.get(TIFF_BITS, (16,))[0], 16) - 1
    if not (values.min() >= 0 and values.max() <= top):
        raise Unreadable("values out of range")
    if tags.get(TIFF_PHOTOMETRIC) == 0:  # zero is white
        values = top - values
    if "transparency" in image.info:
        values = np.where(values == image.info["transparency"], top, values)
    return np.rint(values * (255 / top)).astype(np.uint8)[..., None]


def fit(pixels: np.ndarray, shape: tuple[int, int, int]) -> np.ndarray:
    """(H, W, C) to `shape`, (C, H, W): resized until it covers that size, then cropped about the centre."""
    channels, height, width = shape
    if pixels.shape == (height, width, channels):
        return pixels.transpose(2, 0, 1)
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).convert("L" if channels == 1 else "RGB")
    return np.atleast_3d(np.asarray(ImageOps.fit(image, (width, height), Image.Resampling.BICUBIC))).transpose(2, 0, 1)


def digest(pixels: np.ndarray) -> int:
    """63 bits that stand for the pixel values."""
    return int.from_bytes(hashlib.sha256(np.ascontiguousarray(pixels).data).digest()[:8]) >> 1
