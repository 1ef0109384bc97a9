"""What the page's controls show. Every image is decoded beforehand, so the page needs no model."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from latentry.models import interpolation
from latentry.models.vae import VAE
from latentry.reporting.charts import colours_of
from latentry.reporting.gallery import Gallery
from latentry.reporting.grids import sprites
from latentry.reporting.page import inline

PLANE_STEPS, PLANE_SIDE, STRIP_SIDE = 25, 32, 96


def plane(vae: VAE, points: np.ndarray, labels: np.ndarray, classes: Sequence[str]) -> dict[str, Any]:
    grid = sprites(vae.decode_mean(interpolation.plane(PLANE_STEPS)), PLANE_STEPS, PLANE_SIDE)
    return {
        "grid": inline(grid),
        "steps": PLANE_STEPS,
        "points": np.round(points.astype(float), 2).tolist(),
        "colours": colours_of(labels, classes),
    }


def strips(gallery: Gallery, units: list[int]) -> dict[str, dict[str, Any]]:
    """For each slider: an image grid with a row per path, the rows' names, and the values at its two ends."""
    steps, pairs = (21, 3) if gallery.columns > 6 else (7, 1)
    ways = [f"pair {pair + 1}, {way}" for pair in range(pairs) for way in ("linear", "spherical")]
    kind = "channel" if gallery.vae.network.spatial else "unit"
    sweep = [0, gallery.vae.latent_shape[1] - 1] if gallery.by_class else [-3, 3]
    sliders = {
        "interpolation": (gallery.interpolations(steps, pairs), ways, [0, 1]),
        "traversal": (gallery.traversals(units, steps), [f"{kind} {unit}" for unit in units], sweep),
    }
    return {
        name: {"grid": inline(sprites(images, steps, STRIP_SIDE)), "steps": steps, "rows": rows, "ends": ends}
        for name, (images, rows, ends) in sliders.items()
    }
