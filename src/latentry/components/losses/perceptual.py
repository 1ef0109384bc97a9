"""A loss on the features of an ImageNet classifier."""

import torch
from torch import Tensor
from torch.nn import functional as F

from latentry.components.features import RESNET, Features
from latentry.components.losses.base import Loss


class Perceptual(Loss):
    binary_pixels, per_value = False, True
    downloads = (RESNET,)

    def __init__(self) -> None:
        super().__init__()
        self.features = Features()

    def forward(self, images: Tensor, reconstructions: Tensor) -> Tensor:
        """Return the squared distance between unit-length features, averaged over positions and four depths."""
        maps = zip(self.features(reconstructions)[:4], self.features(images)[:4], strict=True)
        gaps = [(F.normalize(a.float()) - F.normalize(b.float())).square().sum(1).mean((1, 2)) for a, b in maps]
        return torch.stack(gaps).mean(0)
