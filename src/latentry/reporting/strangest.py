"""Write the page of a source's flagged images, each under its map."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image, ImageFilter

from latentry.anomaly.maps import over_image, usual_range
from latentry.anomaly.sources import Scoring
from latentry.components.colour import as_rgb
from latentry.data.preprocessing import Preprocessing
from latentry.data.statuses import Unreadable
from latentry.reporting.page import inline, write_page

IMAGE_SIDE, MAP_SIDE = 768, 96  # at most, on the page
LOSSLESS_SIDE = 64
# The map's colours at 0, where it is ordinary, at 1, which few normal images reach, and at 2: RGBA for each.
COLOURS = np.array([[255, 220, 0, 0], [255, 140, 0, 110], [255, 0, 0, 130]])
UNSEEN = (30, 90, 200, 170)


class Card(NamedTuple):
    path: str
    anomaly: float
    p_value: float
    image: str  # a data URI, as `map` is
    map: str
    size: tuple[int, int]  # width, height


def write_strangest(scoring: Scoring, title: str, page: Path) -> None:
    cards, how = [], scoring.preprocessing
    limits = usual_range(scoring.scorer.reference, how.shape[1] * how.shape[2])
    for row, item, _, values in scoring.strangest():
        with suppress(Unreadable):  # it was removed since it was scored, and is then in the list below the cards
            assert values is not None
            pixels = how.with_channels(item.read()).transpose(2, 0, 1)
            cards.append(Card(row.path, row.anomaly, row.p_value, *overlay(pixels, values, how, limits)))
    shown = {card.path for card in cards}
    others = sorted((row for row in scoring.flagged if row.path not in shown), key=lambda row: -row.anomaly)
    write_page(page, "strangest.html", page.parent, title=title, scoring=scoring, cards=cards, others=others)


def overlay(
    pixels: np.ndarray, values: np.ndarray, how: Preprocessing, limits: tuple[float, float]
) -> tuple[str, str, tuple[int, int]]:
    """Return a uint8 image (C, H, W) and its coloured map as data URIs, and its width and height."""
    image = Image.fromarray(as_rgb(torch.tensor(pixels)).permute(1, 2, 0).numpy())
    image.thumbnail((IMAGE_SIDE, IMAGE_SIDE))
    size = [max(1, side * MAP_SIDE // max(image.size)) for side in image.size[::-1]]
    heat = (over_image(values, how, size) - limits[0]) / (limits[1] - limits[0])
    colours = np.stack([np.interp(heat, range(len(COLOURS)), channel) for channel in COLOURS.T], 2)
    colours[np.isnan(heat)] = UNSEEN
    coloured = inline(Image.fromarray(colours.astype(np.uint8)).filter(ImageFilter.SMOOTH))
    kind = "png" if max(image.size) <= LOSSLESS_SIDE else "jpeg"  # which is ten times as quick as WebP
    return inline(image, kind, quality=85), coloured, image.size
