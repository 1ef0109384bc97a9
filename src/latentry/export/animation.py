"""Write a path of images as a GIF that moves there and back, and rests at each end."""

import math
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from latentry.reporting.grids import to_image

FRAMES, OVERSAMPLING = 36, 8
SMALLEST_SIDE = 256  # of the longer side. A smaller image is enlarged by a whole factor
FRAME_MS, REST_MS = 40, 600


def eased(path: Tensor, frames: int) -> Tensor:
    """Pick `frames` points of a finer `path`, closer together near its ends, so that motion starts and stops gently."""
    shares = (1 - torch.linspace(0, math.pi, frames).cos()) / 2
    return path[(shares * (len(path) - 1)).round().long()]


def write_gif(images: Tensor, path: Path) -> None:
    """Write `images` (N, C, H, W) with one palette for all, since colours would flicker if each frame had its own."""
    factor = math.ceil(SMALLEST_SIDE / max(images.shape[2:]))
    size = (factor * images.shape[3], factor * images.shape[2])
    frames = [to_image(image).resize(size, Image.Resampling.BICUBIC) for image in images]
    if frames[0].mode != "L":
        palette = to_image(torch.cat(list(images), 1)).quantize(kmeans=1)
        frames = [frame.quantize(palette=palette) for frame in frames]
    moving = [FRAME_MS] * (len(frames) - 2)
    there_and_back = [*frames[1:], *frames[-2:0:-1]]
    frames[0].save(path, save_all=True, append_images=there_and_back, duration=2 * [REST_MS, *moving], loop=0)
