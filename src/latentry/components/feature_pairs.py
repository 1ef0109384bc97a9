"""The `features` that a loss term can ask for: a frozen ResNet-18's maps of images and of their reconstructions."""

from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import fuse_conv_bn_eval

from latentry.components.colour import as_rgb
from latentry.components.features import RESNET, Features

CHANNELS = (64, 128, 256)  # of the first three stages
SIDE = 64  # the network sees this many pixels along an image's longer side, so a step costs the same at any size
SMALLEST_SHARE = 0.7  # of a side, in a window of an image that is no larger than SIDE
SMALLEST_VIEW = 16  # along the shorter side, since the last map is 16 times smaller


class FeaturePair(NamedTuple):
    """The two maps of one depth, (batch, channels, rows, columns), with a vector of length 1 at each position."""

    images: Tensor
    reconstructions: Tensor


class FeaturePairs(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.features = Features(RESNET, 1 + len(CHANNELS))
        _fuse_batch_norms(self.features)
        self.requires_grad_(False).to(memory_format=torch.channels_last)

    def forward(self, images: Tensor, reconstructions: Tensor) -> list[FeaturePair]:
        """Pass the same random window of both through the network.

        Its place and scale vary, so that the decoder cannot learn patterns that fit the network's own grid.
        """
        height, width = images.shape[2:]
        share = min(SIDE / max(height, width), SMALLEST_SHARE) ** float(torch.rand(()))
        rows, columns = (max(1, round(share * side)) for side in (height, width))
        top, left = (int(torch.randint(room + 1, ())) for room in (height - rows, width - columns))
        size = [max(SMALLEST_VIEW, round(side * SIDE / max(height, width))) for side in (height, width)]

        def maps(x: Tensor) -> list[Tensor]:
            view = x[..., top : top + rows, left : left + columns]
            if [rows, columns] != size:
                view = F.interpolate(view, size, mode="bilinear", antialias=rows > size[0])
            found = self.features(as_rgb(view).contiguous(memory_format=torch.channels_last))
            return [one * (one.square().sum(1, keepdim=True) + 1e-4).rsqrt() for one in found[1:]]

        return list(map(FeaturePair, maps(images), maps(reconstructions)))


def _fuse_batch_norms(network: nn.Module) -> None:
    """Fold each batch norm into the convolution before it, which saves a pass over its map in both directions."""
    for module in list(network.modules()):
        for (first, conv), (second, norm) in pairwise(list(module.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(module, first, fuse_conv_bn_eval(conv, norm))
                setattr(module, second, nn.Identity())
