"""DINOv2's features of images (Oquab et al. 2023), in which KID and the Fréchet distance are measured."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from latentry.components.hub import HubNetwork

DINOV2 = HubNetwork(
    "timm/vit_small_patch14_dinov2.lvd142m",
    88,
    "take kid out of evaluate.metrics and selection.rule, and set generate.kid to false",
)
# It was trained on views of 98 and 224 pixels. The smaller costs a fifth as much.
PATCH, SMALLEST_SIDE, LARGEST_SIDE = 14, 98, 224
CROP = 64
PIXELS_PER_BATCH = 1 << 18


def input_side(height: int, width: int) -> int:
    """The side of the square that DINOv2 is given: about an image's own, within the sizes that it was trained on."""
    return min(max(round(math.sqrt(height * width) / PATCH) * PATCH, SMALLEST_SIDE), LARGEST_SIDE)


class Dinov2(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.network = DINOV2.load(dynamic_img_size=True)
        self.mean, self.std = (
            nn.Buffer(torch.tensor(self.network.pretrained_cfg[key]).view(3, 1, 1)) for key in ("mean", "std")
        )

    @torch.no_grad()
    def forward(self, images: Tensor) -> Tensor:
        """The class tokens (..., 384) of grey or colour images (..., C, H, W) in [0, 1], rounded as if saved."""
        side, found = input_side(*images.shape[-2:]), []
        for some in images.flatten(0, -4).split(PIXELS_PER_BATCH // side**2):
            saved = (some.to(self.mean.device).clamp(0, 1) * 255).round() / 255
            resized = F.interpolate(saved, (side, side), mode="bicubic", antialias=True).clamp(0, 1)
            found.append(self.network((resized - self.mean) / self.std).cpu())
        return torch.cat(found).unflatten(0, images.shape[:-3])


def random_crops(images: Tensor, count: int, rng: np.random.Generator) -> Tensor:
    """(N, count, C, side, side): squares of CROP pixels, or of the shorter side, at the images' own resolution."""
    height, width = images.shape[-2:]
    side = min(CROP, height, width)
    corners = (rng.random((len(images), count, 2)) * [height - side + 1, width - side + 1]).astype(int)
    crops = [x[..., i : i + side, j : j + side] for x, own in zip(images, corners, strict=True) for i, j in own]
    return torch.stack(crops).unflatten(0, (len(images), count))
