"""The structural similarity of reconstructions to their images."""

import torch
from torch import Tensor
from torch.nn import functional as F

from latentry.metrics.base import Metric


def ssim(x: Tensor, y: Tensor) -> Tensor:
    """Return the SSIM of each image (Wang et al. 2004), in a Gaussian window of 11 pixels or of a shorter side."""
    maps = torch.cat([x, y, x * y, x * x + y * y], 1).contiguous(memory_format=torch.channels_last)
    for axis in (2, 3):
        size, channels = min(11, maps.shape[axis]), maps.shape[1]
        window = F.softmax(-((torch.arange(size).to(x) - (size - 1) / 2) ** 2) / (2 * 1.5**2), 0)
        maps = F.conv2d(maps, window.repeat(channels, 1, 1, 1).movedim(3, axis), groups=channels)
    mean_x, mean_y, mean_product, mean_squares = maps.chunk(4, 1)
    product, squares = mean_x * mean_y, mean_x**2 + mean_y**2
    light = (2 * product + 0.01**2) / (squares + 0.01**2)
    structure = (2 * (mean_product - product) + 0.03**2) / (mean_squares - squares + 0.03**2)
    return (light * structure).flatten(1).mean(1)


class Ssim(Metric):
    label, higher_is_better, format = "SSIM", True, ".3f"

    def forward(self, images: Tensor, reconstructions: Tensor) -> Tensor:
        return ssim(images, reconstructions)
