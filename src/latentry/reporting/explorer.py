"""Prepare what the page's controls show. Every image is decoded beforehand, so the page needs no model."""

from collections.abc import Sequence
from typing import Any

from latentry.metrics.elbo import ACTIVE_VARIANCE
from latentry.reporting.charts import colours_of
from latentry.reporting.gallery import Gallery
from latentry.reporting.grids import sprites
from latentry.reporting.page import inline

PLANE_STEPS, PLANE_SIDE, STRIP_SIDE = 21, 64, 96


def plane(gallery: Gallery, classes: Sequence[str]) -> dict[str, Any]:
    """Return the explorer's decoded grid, the range of each axis, and a dot for each image."""
    points = gallery.directions.coordinates[:, :2]
    return {
        "grid": inline(sprites(gallery.plane(PLANE_STEPS), PLANE_STEPS, PLANE_SIDE), lossy=True),
        "steps": PLANE_STEPS,
        "ranges": gallery.plane_ranges.tolist(),
        "points": points.double().round(decimals=3).tolist(),
        "colours": colours_of(gallery.scattered["labels"], classes),
        "active": int((points.var(0, correction=0) > ACTIVE_VARIANCE).sum()),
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
