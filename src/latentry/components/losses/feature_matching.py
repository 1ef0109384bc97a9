"""The squared distance between a frozen network's features of images and of their reconstructions."""

import torch
from torch import Tensor

from latentry.components.feature_pairs import FeaturePair
from latentry.components.losses.base import FeatureLoss


class FeatureMatching(FeatureLoss):
    """A term that starts late, since the pixels alone teach the rough shapes, in steps that cost a third as much."""

    start = 0.25

    def forward(self, features: list[FeaturePair]) -> Tensor:
        gaps = [(real - fake).float().square().sum(1).mean((1, 2)) for real, fake in features]
        return torch.stack(gaps).sum(0)
