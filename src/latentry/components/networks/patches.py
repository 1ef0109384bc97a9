"""The layers of the residual convolutional networks.

They fold 4 x 4 patches into channels first and unfold them last, so no convolution runs at full resolution: that is
what makes them quick on a CPU.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from latentry.components.layers import Residual

PATCH = 4


def conv3x3(inputs: int, outputs: int) -> nn.Module:
    return nn.Conv2d(inputs, outputs, 3, padding=1)


class Stages:
    """A set of residual blocks at one size of map. `down` and `up` hold those that halve and double it."""

    def __init__(self, width: int, blocks: int, halvings: int, smallest: tuple[int, ...]) -> None:
        self.width, self.blocks = width, blocks
        self.norm = nn.BatchNorm2d if math.prod(smallest) > 1 else nn.Identity  # one value has no variance
        self.down = [layer for _ in range(halvings) for layer in (nn.Conv2d(width, width, 4, 2, 1), *self.new())]
        self.up = [
            layer for _ in range(halvings) for layer in (conv3x3(width, 4 * width), nn.PixelShuffle(2), *self.new())
        ]

    def new(self) -> list[nn.Module]:
        width = self.width
        return [
            Residual(self.norm(width), nn.SiLU(), conv3x3(width, width), nn.SiLU(), conv3x3(width, width))
            for _ in range(self.blocks)
        ]

    def from_patches(self, channels: int) -> list[nn.Module]:
        return [conv3x3(channels * PATCH**2, self.width), *self.new(), *self.down, nn.SiLU()]

    def to_patches(self, channels: int) -> list[nn.Module]:
        return [*self.new(), *self.up, nn.SiLU(), conv3x3(self.width, channels * PATCH**2)]


def patches_of(x: Tensor, stride: int) -> Tensor:
    """Cut images into patches, after padding them to a multiple of `stride`."""
    padding = (0, -x.shape[3] % stride, 0, -x.shape[2] % stride)
    patches = F.pixel_unshuffle(F.pad(x, padding) if any(padding) else x, PATCH)
    return patches.contiguous(memory_format=torch.channels_last)
