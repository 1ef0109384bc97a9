"""The squared distance between a frozen network's features of images and of their reconstructions."""

import torch
from torch import Tensor

from latentry.components.feature_pairs import FeaturePair
from latentry.components.losses.base import FEATURES_START, FeatureLoss, Start


class FeatureMatching(FeatureLoss):
    """A term that starts late, since the pixels alone teach the rough shapes, in steps that cost a third as much."""

    def __init__(self, features_start: Start = FEATURES_START) -> None:
        super().__init__()
        self.start = features_start

    def forward(self, features: list[FeaturePair]) -> Tensor:
        gaps = [(real - fake).float().square().sum(1).mean((1, 2)) for real, fake in features]
        return torch.stack(gaps).sum(0)
