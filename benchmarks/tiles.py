"""`python benchmarks/tiles.py MODEL PHOTOS`: a model on whole photographs, on crops of them, and in tiles.

The photographs are the folder's test split, at their own size. Tiles are made small, so that each has several seams.
With `--memory`, it reconstructs a mosaic of them of 24 million pixels instead. Linux only.
"""

import resource
import sys
import time
from contextlib import ExitStack
from unittest import mock

import numpy as np
import torch

import latentry
from latentry.data.images import OWN_SIZE
from latentry.data.opening import readable_images
from latentry.models import tiles

SMALL_TILE = 256
vae = latentry.load(sys.argv[1])
with ExitStack() as stack:
    found = readable_images([sys.argv[2]], (vae.shape[0], *OWN_SIZE), None, stack)
    photographs = [torch.tensor(one.pixels[None]) / 255 for one in found if one.split == "test"]


def psnr(a, b):
    return float(-10 * (a - b).square().mean().log10())


def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def scores(x):
    """The PSNR of crops and of the whole over the same pixels; then of tiles, and their largest step from the whole."""
    _, height, width = vae.shape
    with mock.patch.object(tiles, "TILE", max(x.shape)):
        whole = vae.reconstruct(x)
    with mock.patch.object(tiles, "TILE", SMALL_TILE):
        tiled = vae.reconstruct(x)
    crops, same = (
        y.unfold(2, height, height).unfold(3, width, width)[0].flatten(1, 2).transpose(0, 1) for y in (x, whole)
    )
    return (
        psnr(vae.reconstruct(crops), crops),
        psnr(same, crops),
        psnr(whole, x),
        psnr(tiled, x),
        (tiled - whole).abs().max(),
    )


if "--memory" in sys.argv:
    x = photographs[0].repeat(
        1, 1, *(-(-side // own) for side, own in zip((4000, 6000), photographs[0].shape[2:], strict=True))
    )
    x, before, start = x[..., :4000, :6000], peak(), time.process_time()
    vae.reconstruct(x)
    print(f"4,000 x 6,000: {time.process_time() - start:.0f} core-seconds. Peak {peak():.1f} GB, from {before:.1f}.")
else:
    rows = np.array([scores(x) for x in photographs])
    print(
        f"{len(rows)} photographs. Crops {{:.2f}} dB, and the same pixels of the whole {{:.2f}} dB.".format(
            *rows.mean(0)
        )
    )
    print("Whole {2:.2f} dB, and in tiles {3:.2f} dB.".format(*rows.mean(0)))
    print(f"Tiles differ from the whole by at most {255 * rows[:, 4].max():.2f} levels.")
