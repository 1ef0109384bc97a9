"""Lay images out in rows."""

import math

import torch
from PIL import Image, ImageDraw, ImageOps
from torch import Tensor
from torch.nn import functional as F

from latentry.components.colour import as_rgb

LINE = 2  # pixels between images
TILE = 56  # smaller images are enlarged by a whole factor, so that their pixels stay sharp


def to_image(image: Tensor) -> Image.Image:
    """Convert an image (C, H, W) in [0, 1] for Pillow."""
    levels = (image.detach().cpu().clamp(0, 1) * 255).round().to(torch.uint8)
    return Image.fromarray(levels[0].numpy() if len(levels) == 1 else as_rgb(levels).permute(1, 2, 0).numpy())


def image_grid(images: Tensor, columns: int, tile: int = TILE) -> Image.Image:
    """Lay out images (N, C, H, W) in reading order, with thin lines between."""
    images = images.detach().cpu()
    images = F.interpolate(images, scale_factor=max(1, tile // max(images.shape[2:])))
    return ImageOps.expand(_tile(F.pad(images, (1, 1, 1, 1), value=1), columns), 1, "white")


def numbered(images: Tensor, columns: int) -> Image.Image:
    """Lay out images as `image_grid` does, with a number from 1 in the corner of each."""
    grid, columns = image_grid(images, columns, 2 * TILE), min(columns, len(images))
    width, height = (grid.width - LINE) // columns, (grid.height - LINE) // math.ceil(len(images) / columns)
    pen, size = ImageDraw.Draw(grid), max(10, width // 5)
    for number in range(len(images)):
        corner = (LINE + width * (number % columns) + 3, LINE + height * (number // columns))
        _, _, right, bottom = pen.textbbox(corner, str(number + 1), font_size=size)
        pen.rectangle((corner[0] - 3, corner[1], right + 3, bottom + 4), "black")
        pen.text(corner, str(number + 1), "white", font_size=size)
    return grid


def pairs_in_rows(pairs: list[tuple[Image.Image, Image.Image]]) -> Image.Image:
    """Lay out pairs of any sizes in reading order, each image at its own size, with thin lines between."""
    widths = [2 * (image.width + LINE) for image, _ in pairs]
    area = sum(width * (image.height + LINE) for width, (image, _) in zip(widths, pairs, strict=True))
    widest, places, left, top, bottom = max(*widths, int(1.25 * area**0.5)), [], 0, 0, 0
    for width, (image, _) in zip(widths, pairs, strict=True):
        if left + width > widest:
            left, top = 0, bottom
        places.append((left + LINE, top + LINE))
        left, bottom = left + width, max(bottom, top + image.height + LINE)
    right = max(left + width for (left, _), width in zip(places, widths, strict=True))
    grid = Image.new(pairs[0][0].mode, (right, bottom + LINE), "white")
    for (left, top), (first, second) in zip(places, pairs, strict=True):
        grid.paste(first, (left, top))
        grid.paste(second, (left + first.width + LINE, top))
    return grid


def sprites(images: Tensor, columns: int, largest: int) -> Image.Image:
    """Lay out images edge to edge, at most `largest` pixels a side, for a page to show one at a time."""
    images = images.detach().cpu()
    if (side := max(images.shape[2:])) > largest:
        images = F.interpolate(images, [max(1, n * largest // side) for n in images.shape[2:]], mode="area")
    return _tile(images, columns)


def _tile(images: Tensor, columns: int) -> Image.Image:
    """Join images in rows. Importing torchvision's make_grid would take longer than drawing every image."""
    columns = min(columns, len(images))
    rows = F.pad(images, (0, 0, 0, 0, 0, 0, 0, -len(images) % columns), value=1).unflatten(0, (-1, columns))
    return to_image(rows.permute(2, 0, 3, 1, 4).flatten(3).flatten(1, 2))
