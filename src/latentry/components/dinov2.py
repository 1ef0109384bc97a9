"""DINOv2's features of images (Oquab et al. 2023), in which KID is measured and which distillation teaches."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from latentry.components.colour import as_rgb
from latentry.components.hub import HubNetwork

DINOV2 = HubNetwork(
    "timm/vit_small_patch14_dinov2.lvd142m",
    88,
    "take distillation, kid and sample_kid out of objective.losses, evaluate.metrics and selection.rule, "
    "and set generate.kid to false",
)
# It was trained on views of 98 and 224 pixels. The smaller costs a fifth as much.
PATCH, SMALLEST_SIDE, LARGEST_SIDE = 14, 98, 224
PIXELS_PER_BATCH = 1 << 18


def input_side(height: int, width: int) -> int:
    """Return the side of the square that DINOv2 is given: about an image's own, within those it was trained on."""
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
        """Return the class tokens (..., 384) of images (..., C, H, W) in [0, 1], rounded as if they were saved."""
        side, found = input_side(*images.shape[-2:]), []
        for some in as_rgb(images).flatten(0, -4).split(PIXELS_PER_BATCH // side**2):
            saved = (some.to(self.mean.device).clamp(0, 1) * 255).round() / 255
            resized = F.interpolate(saved, (side, side), mode="bicubic", antialias=True).clamp(0, 1)
            found.append(self.network((resized - self.mean) / self.std).cpu())
        return torch.cat(found).unflatten(0, images.shape[:-3])
