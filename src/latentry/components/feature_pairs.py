"""The `features` that a loss term can ask for: a frozen ResNet-18's maps of images and of their reconstructions."""

from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import fuse_conv_bn_eval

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
        network = self.features.network
        if isinstance(network, nn.ModuleDict):
            # A ReLU and a max-pool commute, and the pooled map is a quarter of the size.
            network.update({"conv1": _Stem(network["conv1"]), "act1": network["maxpool"], "maxpool": nn.ReLU(True)})
        self.requires_grad_(False).to(memory_format=torch.channels_last)

    def forward(self, images: Tensor, reconstructions: Tensor) -> list[FeaturePair]:
        """Pass the same random window of both through the network.

        Its place and scale vary, so that the decoder cannot learn patterns that fit the network's own grid.
        """
        sides, random = images.shape[2:], torch.rand(3, device=images.device)
        share, weights = min(SIDE / max(sides), SMALLEST_SHARE) ** random[0], []
        for side, place in zip(sides, random[1:], strict=True):
            length = (share * side).round().clamp(min=1)
            size = max(SMALLEST_VIEW, round(side * SIDE / max(sides)))
            weights.append(resampling(side, (place * (side - length + 1)).floor(), length, size))

        def maps(x: Tensor) -> list[Tensor]:
            with torch.autocast(x.device.type, enabled=False):
                view = weights[0] @ x.float() @ weights[1].T
            return [one * ((one * one).sum(1, keepdim=True) + 1e-4).rsqrt() for one in self.features(view)[1:]]

        return list(map(FeaturePair, maps(images), maps(reconstructions)))


def resampling(side: int, start: Tensor, length: Tensor, size: int) -> Tensor:
    """Return the matrix (size, side) that cuts `length` pixels from `start` and resizes them, bilinear and antialiased.

    Unlike a slice, it leaves the window's place on the device, so that a CUDA graph can replay the step.
    """
    pixels, outputs = (torch.arange(count, device=start.device) + 0.5 for count in (side, size))
    pixels, scale = pixels - start, length / size
    weights = (1 - (pixels - scale * outputs[:, None]).abs() / scale.clamp(min=1)).relu()
    return F.normalize(weights * ((pixels > 0) & (pixels < length)), 1)


class _Stem(nn.Conv2d):
    """ResNet's 7 x 7 convolution of stride 2, as a 4 x 4 one on patches of 2 x 2 pixels.

    The result is the same. A CPU takes four times as long over a gradient with respect to three channels.
    """

    def __init__(self, conv: nn.Module) -> None:
        super().__init__(12, CHANNELS[0], 4, device="meta")
        self.weight = nn.Parameter(F.pixel_unshuffle(F.pad(conv.get_parameter("weight"), (1, 0, 1, 0)), 2))
        self.bias = conv.get_parameter("bias")

    def forward(self, x: Tensor) -> Tensor:
        x = F.pad(x, (4, 2 + x.shape[3] % 2, 4, 2 + x.shape[2] % 2))
        return super().forward(F.pixel_unshuffle(x, 2))


def _fuse_batch_norms(network: nn.Module) -> None:
    """Fold each batch norm into the convolution before it, which saves a pass over its map in both directions."""
    for module in list(network.modules()):
        for (first, conv), (second, norm) in pairwise(list(module.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(module, first, fuse_conv_bn_eval(conv, norm))
                setattr(module, second, nn.Identity())
