"""Read one image as a viewer shows it."""

import logging
import math
import re
import warnings
from contextlib import suppress
from functools import partial
from typing import IO

import imagecodecs
import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageFile, ImageOps, PngImagePlugin, TiffImagePlugin, UnidentifiedImageError

from latentry.data import tiff
from latentry.data.samples import MAX_PIXELS, MODES, Header, Samples, flatten, upright_size, without_false_colour
from latentry.data.statuses import DICOM, Unreadable

FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "AVIF", "HEIF", "PPM")
FORMAT_NAMES = "JPEG, PNG, WebP, BMP, TIFF, GIF, AVIF, HEIC, PPM or PGM"
# The start of a PNG file of 8-bit grey or RGB, with nothing between its size and its pixels.
PLAIN_PNG = re.compile(rb"\x89PNG\r\n\x1a\n\0\0\0\rIHDR(.{4})(.{4})\x08([\0\2])\0\0\0.{8}IDAT", re.DOTALL)
PLAIN_PNG_PIXELS = 128 * 128

pillow_heif.register_heif_opener()
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY  # one chunk may take all that Pillow allows a file
# A file's faults are reported through its status, and damaged metadata does no harm.
warnings.filterwarnings("ignore", module="PIL")
for library in ("PIL", "imagecodecs"):
    logging.getLogger(library).addHandler(logging.NullHandler())


def _unreadable(error: Exception) -> Unreadable:
    """Turn any error of a parser, which raises many kinds on damaged files, into a status."""
    if isinstance(error, Unreadable):
        return error
    if isinstance(error, Image.DecompressionBombError | MemoryError):
        return Unreadable("too large")
    return Unreadable("metadata too large" if "MAX_TEXT" in str(error) else "damaged")


def read_header(file: IO[bytes]) -> Header:
    try:
        return _plain_png_header(file) or _read_header(file)
    except Exception as error:
        raise _unreadable(error) from None


def _plain_png_header(file: IO[bytes]) -> Header | None:
    """Recognise the PNG files that data sets of small images are made of, which libpng reads in a third of the time."""
    if not (found := PLAIN_PNG.match(file.read(41))):
        return None
    width, height = int.from_bytes(found[1]), int.from_bytes(found[2])
    if not 0 < width * height <= PLAIN_PNG_PIXELS:
        return None
    return Header((height, width), 3 if found[3] == b"\2" else 1, False, partial(_read_plain_png, file))


def _read_plain_png(file: IO[bytes]) -> np.ndarray | Samples:
    file.seek(0)
    content = file.read(8 * PLAIN_PNG_PIXELS)
    # Any other chunk after the first of pixels may turn the image. Pillow also judges what libpng will not read.
    if len(content) == 57 + int.from_bytes(content[33:37]):
        try:
            return without_false_colour(np.atleast_3d(imagecodecs.png_decode(content)))
        except imagecodecs.PngError:
            pass
    return _read_header(file).read()


def _read_header(file: IO[bytes]) -> Header:
    file.seek(0)
    start = file.read(132)
    if start[128:] == b"DICM":
        raise Unreadable(DICOM)
    try:
        image = Image.open(file, formats=FORMATS)
    except UnidentifiedImageError:
        if start.startswith(tiff.SIGNATURES):
            return tiff.tiff_header(file)
        known = any(accept and accept(start) for _, accept in map(Image.OPEN.__getitem__, FORMATS))
        raise Unreadable("damaged" if known else "not an image" if start else "empty") from None
    if isinstance(image, TiffImagePlugin.TiffImageFile) and tiff.is_beyond_pillow(image, file):
        return tiff.tiff_header(file)
    if image.width * image.height > MAX_PIXELS:
        raise Unreadable("too large")
    sixteen_bit_png = image.format == "PNG" and ";16" in str(image.tile[0].args)
    channels, orientation = _channels(image), _orientation(image)
    size = upright_size(image.height, image.width, orientation)
    if sixteen_bit_png:
        return Header(size, channels, True, partial(_read_16_bit_png, file, orientation))
    if image.format == "PPM" and (top := _netpbm_top(image)) > 255:
        return Header(size, channels, top == 65535, partial(_read_16_bit_netpbm, file, image, top))
    return Header(size, channels, False, partial(_read_with_pillow, image))


def decode(header: Header) -> np.ndarray | Samples:
    """Decode the first frame: as uint8 (H, W, C), or as samples that await the set's depth and use of alpha."""
    try:
        found = header.read()
        return found.levels() if isinstance(found, Samples) and not (header.sixteen_bit or found.has_alpha) else found
    except Exception as error:
        raise _unreadable(error) from None


def header_of(image: np.ndarray | Image.Image) -> Header:
    """Describe an image that is already in memory. An array is uint8, (H, W) or (H, W, C)."""
    if isinstance(image, Image.Image):
        size = upright_size(image.height, image.width, _orientation(image))
        return Header(size, _channels(image), image.mode.startswith("I"), lambda: _read_with_pillow(image.copy()))
    pixels = np.atleast_3d(image)
    channels = pixels.shape[2]
    return Header(pixels.shape[:2], channels, False, lambda: Samples(pixels, "RGBA", 255) if channels == 4 else pixels)


def _orientation(image: Image.Image) -> int:
    """Read EXIF's orientation. Pillow turns a TIFF by itself, and a viewer ignores metadata that it cannot read."""
    with suppress(Exception):
        if image.format != "TIFF" and image.info.keys() & {"exif", "xmp", "XML:com.adobe.xmp", "Raw profile type exif"}:
            return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    return 1


def _channels(image: Image.Image) -> int:
    if image.format == "TIFF" and image.mode == "RGBA":  # which is also how many programs write near infrared
        return 4
    if image.mode in ("P", "PA") and image.palette:
        mode, colours = image.palette.getdata()
        step = len(image.palette.rawmode or mode)
        return 1 if colours[0::step] == colours[1::step] == colours[2::step] else 3
    return 1 if Image.getmodebase(image.mode) == "L" else 3


def _read_with_pillow(image: Image.Image) -> np.ndarray | Samples:
    image.load()
    if image.format == "TIFF" or _orientation(image) != 1:
        with suppress(Exception):  # a viewer ignores metadata that it cannot read
            ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):
        return Samples(np.asarray(image)[..., None], "L", 1 if image.mode == "F" else 65535)
    return Samples(np.asarray(image.convert("RGBA")), "RGBA", 255) if image.has_transparency_data else flatten(image)


def _read_16_bit_png(file: IO[bytes], orientation: int) -> Samples:
    file.seek(0)
    values = np.atleast_3d(imagecodecs.png_decode(file.read()))
    return Samples(values, MODES[values.shape[2]], orientation=orientation)


def _netpbm_top(image: ImageFile.ImageFile) -> int:
    """Return the largest value that a PGM or PPM file declares, or 255 where Pillow needs no help."""
    codec, _, _, args = image.tile[0]
    if codec == "raw":
        return 65535 if image.mode == "I" else 255
    return int(args[-1]) if isinstance(args, tuple) else 255


def _read_16_bit_netpbm(file: IO[bytes], image: ImageFile.ImageFile, top: int) -> Samples:
    codec, _, offset, _ = image.tile[0]
    file.seek(offset)
    shape = (image.height, image.width, len(image.getbands()))
    if codec == "ppm_plain":
        values = np.loadtxt([b" ".join(line.partition(b"#")[0].strip() for line in file)], np.uint16, ndmin=1)
    else:
        values = np.frombuffer(file.read(2 * math.prod(shape)), ">u2")
    return Samples(values.reshape(shape), MODES[shape[2]], None if top == 65535 else top)
