"""The structural similarity of reconstructions to their images."""

import torch
from torch import Tensor
from torch.nn import functional as F

from latentry.metrics.base import Metric


def ssim(x: Tensor, y: Tensor) -> Tensor:
    """Return the SSIM of each image (Wang et al. 2004), in a Gaussian window of 11 pixels or of a shorter side."""

    def blur(images: Tensor) -> Tensor:
        for axis in (2, 3):
            size = min(11, images.shape[axis])
            window = F.softmax(-((torch.arange(size, device=x.device) - (size - 1) / 2) ** 2) / (2 * 1.5**2), 0)
            images = images.unfold(axis, size, 1) @ window
        return images

    mean_x, mean_y = blur(x), blur(y)
    product, squares = mean_x * mean_y, mean_x**2 + mean_y**2
    light = (2 * product + 0.01**2) / (squares + 0.01**2)
    structure = (2 * (blur(x * y) - product) + 0.03**2) / (blur(x * x + y * y) - squares + 0.03**2)
    return (light * structure).flatten(1).mean(1)


class Ssim(Metric):
    label, higher_is_better, format = "SSIM", True, ".3f"

    def forward(self, images: Tensor, reconstructions: Tensor) -> Tensor:
        return ssim(images, reconstructions)
