"""Read the TIFF files that Pillow narrows, garbles or refuses, or of which it would lose channels."""

import logging
import math
from typing import IO

import numpy as np
import tifffile
from PIL import TiffImagePlugin
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from latentry.config.schema import MAX_CHANNELS
from latentry.data.samples import BANDS, MAX_PIXELS, Header, Samples, upright_size
from latentry.data.statuses import EXTRA_CHANNELS, Unreadable

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
MODES = {
    PHOTOMETRIC.MINISWHITE: "L",
    PHOTOMETRIC.MINISBLACK: "L",
    PHOTOMETRIC.RGB: "RGB",
    PHOTOMETRIC.SEPARATED: "CMYK",
}

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # a file's status reports its faults


def is_beyond_pillow(image: TiffImagePlugin.TiffImageFile, file: IO[bytes]) -> bool:
    tags = image.tag_v2
    return (
        max(tags.get(TiffImagePlugin.BITSPERSAMPLE, [1])) > 8
        or tags.get(TiffImagePlugin.COMPRESSION) == COMPRESSION.WEBP
        or EXTRASAMPLE.UNSPECIFIED in tags.get(TiffImagePlugin.EXTRASAMPLES, ())
        or (TiffImagePlugin.IMAGEDESCRIPTION in tags and _channel_pages(_opened(file)) is not None)
    )


def _opened(file: IO[bytes]) -> tifffile.TiffFile:
    file.seek(0)
    return tifffile.TiffFile(file, name="image.tif", _multifile=False)


def _channel_pages(tiff: tifffile.TiffFile) -> tuple[tifffile.TiffPageSeries, str] | None:
    """Return the first series and its axes, if its channels lie across pages, as in ImageJ's and OME's files."""
    if not (tiff.is_imagej or tiff.is_ome or tiff.is_shaped):
        return None
    series = tiff.series[0]
    if series.axes == "QYX" and min(series.shape) <= MAX_CHANNELS:  # an array that tifffile saved without its axes
        return series, "CYX" if series.shape[0] <= series.shape[2] else "YXC"
    return (series, series.axes) if "C" in series.axes[: -series.keyframe.ndim] else None


def tiff_header(file: IO[bytes]) -> Header:
    """Read the header of the first page. Three channels are read as red, green and blue."""
    tiff = _opened(file)
    page, (series, axes) = tiff.pages.first, _channel_pages(tiff) or (None, "")
    mode, dtype, channels = MODES.get(PHOTOMETRIC(page.photometric)), page.dtype, page.samplesperpixel
    if mode is None or dtype is None or dtype.kind not in "buif" or page.imagedepth > 1:
        raise Unreadable("unsupported format: TIFF that is not grey, RGB or CMYK")
    height, width = page.imagelength, page.imagewidth
    extra = page.extrasamples[0] if page.extrasamples else EXTRASAMPLE.UNASSALPHA
    if series is not None:
        height, width, pages = (series.shape[axes.index(axis)] for axis in "YXC")
        channels *= pages
    elif channels == len(mode) + 1 and mode != "CMYK" and extra != EXTRASAMPLE.UNSPECIFIED:
        mode += "a" if extra == EXTRASAMPLE.ASSOCALPHA else "A"
    if channels > MAX_CHANNELS:
        raise Unreadable(EXTRA_CHANNELS)
    if channels != len(mode):
        mode = "RGB" if channels == 3 else BANDS
    if max((page if series is None else series).size, math.prod(page.chunks)) > min(channels, 4) * MAX_PIXELS:
        raise Unreadable("too large")
    orientation = int(page.tags.valueof("Orientation", 1))
    top = 1 if dtype.kind == "f" else 2**page.bitspersample - 1 if page.bitspersample < 16 else None
    if mode == "CMYK":  # ink has no sensor's range
        top = top or 65535

    def read() -> Samples:
        if series is None:
            planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # (separate channels, H, W, interleaved channels)
            values = np.moveaxis(planes, 0, 2)
        else:  # of a stack or a film, the first plane
            kept = [axis for axis in axes if axis in "YXCS"]
            planes = series.asarray(maxworkers=1)[tuple(slice(None) if axis in kept else 0 for axis in axes)]
            values = planes.transpose([kept.index(axis) for axis in "YXCS" if axis in kept])
        inverted = page.photometric == PHOTOMETRIC.MINISWHITE
        return Samples(values.reshape(height, width, channels), mode, top, inverted, orientation)

    shown = channels if mode in (BANDS, "RGBA") else 1 if mode[0] == "L" else 3
    return Header(upright_size(height, width, orientation), shown, top is None, read)
