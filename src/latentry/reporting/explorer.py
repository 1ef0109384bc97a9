"""Prepare what the page's controls show. Every image is decoded beforehand, so the page needs no model."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from latentry.reporting.charts import colours_of
from latentry.reporting.gallery import Gallery
from latentry.reporting.grids import sprites
from latentry.reporting.page import inline

PLANE_STEPS, PLANE_SIDE, STRIP_SIDE = 21, 64, 96
COLLAPSED_SHARE = 0.02  # of the images' variance, below which all of a plane's images look the same


def plane(gallery: Gallery, classes: Sequence[str]) -> dict[str, Any]:
    """Return the explorer's decoded grid, the range of each axis, and a dot for each image."""
    points, decoded = gallery.directions.coordinates[:, :2], gallery.plane(PLANE_STEPS)
    real_variance = (gallery.scattered["images"] / np.float32(255)).var(0).mean()
    return {
        "grid": inline(sprites(decoded, PLANE_STEPS, PLANE_SIDE), "webp"),
        "steps": PLANE_STEPS,
        "ranges": gallery.plane_ranges.tolist(),
        "points": points.double().round(decimals=3).tolist(),
        "colours": colours_of(gallery.scattered["labels"], classes),
        "collapsed": bool(decoded.var(0).mean().item() < COLLAPSED_SHARE * real_variance),
    }


def sliders(gallery: Gallery) -> dict[str, dict[str, Any]]:
    """Return, for each slider, an image grid with a row for each path, and each path's name and two ends."""
    steps, pairs = (21, 3) if gallery.columns > 6 else (7, 1)
    ways = [(f"pair {pair + 1}, {way}", 0, 1) for pair in range(pairs) for way in ("linear", "spherical")]
    found = {
        "interpolation": (gallery.interpolations(steps, pairs), ways),
        "traversal": (gallery.traversals(steps), gallery.sweeps),
    }
    return {
        name: {"grid": inline(sprites(images, steps, STRIP_SIDE)), "steps": steps, "paths": paths}
        for name, (images, paths) in found.items()
    }
