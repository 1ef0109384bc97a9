"""Lay images out in rows."""

import torch
from PIL import Image, ImageOps
from torch import Tensor
from torch.nn import functional as F

TILE = 56  # smaller images are enlarged by a whole factor, so that their pixels stay sharp


def to_image(picture: Tensor) -> Image.Image:
    """(C, H, W) in [0, 1]."""
    levels = (picture.detach().cpu().clamp(0, 1) * 255).round().to(torch.uint8)
    return Image.fromarray(levels[0].numpy() if len(levels) == 1 else levels.permute(1, 2, 0).numpy())


def sheet(pictures: Tensor, columns: int) -> Image.Image:
    """(N, C, H, W) in reading order, with thin lines between."""
    pictures = pictures.detach().cpu()
    pictures = F.interpolate(pictures, scale_factor=max(1, TILE // max(pictures.shape[2:])))
    return ImageOps.expand(_tile(F.pad(pictures, (1, 1, 1, 1), value=1), columns), 1, "white")


def sprites(pictures: Tensor, columns: int, largest: int) -> Image.Image:
    """Edge to edge and at most `largest` pixels a side, for a page to show one at a time."""
    pictures = pictures.detach().cpu()
    if (side := max(pictures.shape[2:])) > largest:
        pictures = F.interpolate(pictures, [max(1, n * largest // side) for n in pictures.shape[2:]], mode="area")
    return _tile(pictures, columns)


def _tile(pictures: Tensor, columns: int) -> Image.Image:
    """torchvision's make_grid would do, but importing it takes longer than drawing every picture."""
    columns = min(columns, len(pictures))
    rows = F.pad(pictures, (0, 0, 0, 0, 0, 0, 0, -len(pictures) % columns), value=1).unflatten(0, (-1, columns))
    return to_image(rows.permute(2, 0, 3, 1, 4).flatten(3).flatten(1, 2))
