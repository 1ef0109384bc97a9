"""Small discriminators on a frozen network's features, with the hinge loss (Projected GAN, Sauer et al. 2021)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from latentry.components.feature_pairs import CHANNELS, FeaturePair
from latentry.components.losses.base import FEATURES_START, FeatureLoss, Start

WIDTH, SLOPE = 64, 0.2
# It waits for this share of what is left of the run: by default, until just after the third of eight validations.
DELAY = 0.175


class ProjectedGan(FeatureLoss):
    """A discriminator for each depth of the features, which gives a logit for each patch."""

    adversarial, adaptive_weight = True, False
    learning_rate = 1e-3

    def __init__(self, features_start: Start = FEATURES_START) -> None:
        super().__init__()
        self.start = round(features_start + DELAY * (1 - features_start), 2)
        self.discriminators = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(channels, WIDTH, 3, 1, 1),
                nn.LeakyReLU(SLOPE),
                nn.Conv2d(WIDTH, WIDTH, 3, 2, 1),
                nn.LeakyReLU(SLOPE),
                nn.Conv2d(WIDTH, 1, 1),
            )
            for channels in CHANNELS
        ).to(memory_format=torch.channels_last)

    def logits(self, maps: list[Tensor]) -> list[Tensor]:
        """Return (batch, patches) for each depth, above 0 where a patch looks real."""
        pairs = zip(self.discriminators, maps, strict=True)
        return [layers(one * one.shape[1] ** 0.5).float().flatten(1) for layers, one in pairs]

    def forward(self, features: list[FeaturePair]) -> Tensor:
        return -torch.stack([one.mean(1) for one in self.logits([fake for _, fake in features])]).sum(0)

    def discriminator_loss(self, features: list[FeaturePair]) -> Tensor:
        """Return 1 for discriminators that cannot tell them apart, and 0 for those that always can."""
        both = (one.chunk(2) for one in self.logits([torch.cat(pair) for pair in features]))
        return torch.stack([(F.relu(1 - real) + F.relu(1 + fake)).mean(1) / 2 for real, fake in both]).mean(0)
