"""TIFF files with more than 8 bits a channel, which Pillow narrows, garbles or refuses."""

import logging
import math
from typing import IO

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from latentry.data.samples import MAX_PIXELS, Header, Samples, upright_size
from latentry.data.statuses import Unreadable

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
MODES = {
    PHOTOMETRIC.MINISWHITE: "L",
    PHOTOMETRIC.MINISBLACK: "L",
    PHOTOMETRIC.RGB: "RGB",
    PHOTOMETRIC.SEPARATED: "CMYK",
}

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # a file's status reports its faults


def tiff_header(file: IO[bytes]) -> Header:
    """Of the first page."""
    file.seek(0)
    page = tifffile.TiffFile(file, name="image.tif", _multifile=False).pages.first
    mode, dtype, channels = MODES.get(PHOTOMETRIC(page.photometric)), page.dtype, page.samplesperpixel
    if mode is None or dtype is None or dtype.kind not in "buif" or page.imagedepth > 1:
        raise Unreadable("unsupported format: TIFF that is not grey, RGB or CMYK")
    extra = page.extrasamples[0] if page.extrasamples else EXTRASAMPLE.UNASSALPHA
    if channels == len(mode) + 1 and mode != "CMYK" and extra != EXTRASAMPLE.UNSPECIFIED:
        mode += "a" if extra == EXTRASAMPLE.ASSOCALPHA else "A"
    if channels != len(mode) and not (mode == "RGB" and 3 < channels <= 6):
        raise Unreadable("unsupported format: TIFF with extra channels")
    if max(page.size, math.prod(page.chunks)) > channels * MAX_PIXELS:
        raise Unreadable("too large")
    orientation = int(page.tags.valueof("Orientation", 1))
    top = 1 if dtype.kind == "f" else 2**page.bitspersample - 1 if page.bitspersample < 16 else None
    if mode == "CMYK":  # ink has no sensor's range
        top = top or 65535

    def read() -> Samples:
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # (separate channels, H, W, interleaved channels)
        values = np.moveaxis(planes, 0, 2).reshape(*planes.shape[1:3], channels)[..., : len(mode)]
        return Samples(values, mode, top, page.photometric == PHOTOMETRIC.MINISWHITE, orientation)

    return Header(upright_size(page.imagelength, page.imagewidth, orientation), mode[0] != "L", top is None, read)
