"""Write a model's images with all their channels."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import tifffile
import torch
from PIL import Image
from torch import Tensor

from latentry.reporting.grids import to_image


def with_alpha(draw: Callable[[Tensor], Image.Image], images: Tensor, about: Mapping[str, Any]) -> Image.Image:
    """Draw images (..., C, H, W), keeping their transparency if the model, which `about` describes, has any."""
    drawn = draw(images)
    if about.get("alpha"):
        drawn.putalpha(draw(images[..., 3:, :, :]))
    return drawn


def save_image(image: Tensor, stem: Path, about: Mapping[str, Any]) -> None:
    """Save an image (C, H, W) as a PNG if it is grey, RGB or RGBA, and otherwise as a TIFF with a band a channel."""
    if len(image) in (1, 3) or about.get("alpha"):
        with_alpha(to_image, image, about).save(stem.with_suffix(".png"))
    else:
        levels = (image.detach().cpu().clamp(0, 1) * 255).round().to(torch.uint8).numpy()
        extra = ["unspecified"] * (len(levels) - 1)
        tifffile.imwrite(
            stem.with_suffix(".tif"), levels, photometric="minisblack", planarconfig="separate", extrasamples=extra
        )
