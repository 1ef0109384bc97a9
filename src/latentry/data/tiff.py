"""Read the TIFF files that Pillow narrows, garbles or refuses, or of which it would lose channels."""

import logging
import math
from typing import IO

import numpy as np
import tifffile
from PIL import TiffImagePlugin
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from latentry.data.samples import MAX_PIXELS, Header, Samples, upright_size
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


def _channel_pages(tiff: tifffile.TiffFile) -> tifffile.TiffPageSeries | None:
    """Return the first series if it has a page for each channel, as ImageJ's and OME's files can."""
    if tiff.is_imagej or tiff.is_ome or tiff.is_shaped:
        series = tiff.series[0]
        if "C" in series.axes[: -series.keyframe.ndim]:
            return series
    return None


def tiff_header(file: IO[bytes]) -> Header:
    """Read the header of the first page. Three pages that are an image's channels are read as red, green and blue."""
    tiff = _opened(file)
    page, series = tiff.pages.first, _channel_pages(tiff)
    mode, dtype, channels = MODES.get(PHOTOMETRIC(page.photometric)), page.dtype, page.samplesperpixel
    if mode is None or dtype is None or dtype.kind not in "buif" or page.imagedepth > 1:
        raise Unreadable("unsupported format: TIFF that is not grey, RGB or CMYK")
    if series is not None:
        if channels != 1 or series.shape[series.axes.index("C")] != 3:
            raise Unreadable(EXTRA_CHANNELS)
        mode, channels = "RGB", 3
    extra = page.extrasamples[0] if page.extrasamples else EXTRASAMPLE.UNASSALPHA
    if channels == len(mode) + 1 and mode != "CMYK" and extra != EXTRASAMPLE.UNSPECIFIED:
        mode += "a" if extra == EXTRASAMPLE.ASSOCALPHA else "A"
    if channels != len(mode):
        raise Unreadable(EXTRA_CHANNELS)
    if max((page if series is None else series).size, math.prod(page.chunks)) > channels * MAX_PIXELS:
        raise Unreadable("too large")
    orientation = int(page.tags.valueof("Orientation", 1))
    top = 1 if dtype.kind == "f" else 2**page.bitspersample - 1 if page.bitspersample < 16 else None
    if mode == "CMYK":  # ink has no sensor's range
        top = top or 65535

    def read() -> Samples:
        if series is None:
            planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # (separate channels, H, W, interleaved channels)
        else:  # of a stack or a film, the first plane
            planes = series.asarray(maxworkers=1)[tuple(slice(None) if axis in "CYX" else 0 for axis in series.axes)]
        values = np.moveaxis(planes, 0, 2).reshape(*planes.shape[1:3], channels)
        return Samples(values, mode, top, page.photometric == PHOTOMETRIC.MINISWHITE, orientation)

    return Header(upright_size(page.imagelength, page.imagewidth, orientation), mode[0] != "L", top is None, read)
