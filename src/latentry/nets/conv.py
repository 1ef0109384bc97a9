"""Residual convolutional networks.

They fold 4 x 4 patches into channels first and unfold them last, so no convolution runs at full resolution: that is
what makes them quick on a CPU.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from latentry.nets.base import Network, Residual, Sizes, VectorNetwork
from latentry.nets.mlp import dense_stack

PATCH, LARGEST_MAP = 4, 8


def _conv(inputs: int, outputs: int) -> nn.Module:
    return nn.Conv2d(inputs, outputs, 3, padding=1)


class _Stages:
    """Residual blocks at one size of map. `down` and `up` hold those that halve and double it."""

    def __init__(self, width: int, blocks: int, halvings: int, smallest: tuple[int, ...]) -> None:
        self.width, self.blocks = width, blocks
        self.norm = nn.BatchNorm2d if math.prod(smallest) > 1 else nn.Identity  # one value has no variance
        self.down = [layer for _ in range(halvings) for layer in (nn.Conv2d(width, width, 4, 2, 1), *self.new())]
        self.up = [
            layer for _ in range(halvings) for layer in (_conv(width, 4 * width), nn.PixelShuffle(2), *self.new())
        ]

    def new(self) -> list[nn.Module]:
        width = self.width
        return [
            Residual(self.norm(width), nn.SiLU(), _conv(width, width), nn.SiLU(), _conv(width, width))
            for _ in range(self.blocks)
        ]

    def from_patches(self, channels: int) -> list[nn.Module]:
        return [_conv(channels * PATCH**2, self.width), *self.new(), *self.down, nn.SiLU()]

    def to_patches(self, channels: int) -> list[nn.Module]:
        return [*self.new(), *self.up, nn.SiLU(), _conv(self.width, channels * PATCH**2)]


def _patches(x: Tensor, stride: int) -> Tensor:
    """Padded to a multiple of `stride`."""
    padding = (0, -x.shape[3] % stride, 0, -x.shape[2] % stride)
    patches = F.pixel_unshuffle(F.pad(x, padding) if any(padding) else x, PATCH)
    return patches.contiguous(memory_format=torch.channels_last)


class Conv(VectorNetwork):
    """For images of any size. It halves the map until its longer side is at most 8, and dense layers follow."""

    def __init__(self, sizes: Sizes, width: int, blocks: int) -> None:
        image, encoded, latents, output = sizes
        halvings = max(0, math.ceil(math.log2(max(image[1:]) / (PATCH * LARGEST_MAP))))
        stride = PATCH * 2**halvings
        rows, columns = (math.ceil(side / stride) for side in image[1:])
        flat, dense = rows * columns * width, 8 * width
        stages = _Stages(width, blocks, halvings, (rows, columns))
        super().__init__(
            nn.Sequential(*stages.from_patches(image[0]), _Flatten(), *dense_stack(flat, dense, encoded, blocks)),
            nn.Sequential(
                *dense_stack(latents, dense, flat, blocks), _Unflatten(rows, columns), *stages.to_patches(output[0])
            ),
        )
        self.offset = nn.Parameter(torch.zeros(math.prod(output)))  # flat, so that weight decay passes it over
        self.output, self.stride = output, stride

    def encode(self, x: Tensor) -> Tensor:
        return self.encoder(_patches(x, self.stride))

    def decode(self, z: Tensor) -> Tensor:
        _, height, width = self.output
        return F.pixel_shuffle(super().decode(z), PATCH)[..., :height, :width] + self.offset.view(self.output)

    def start_from(self, output: Tensor) -> None:
        self.offset.data.copy_(output.flatten())


class ConvGrid(Network):
    """Without the dense layers: a latent at each place of a map that is `factor` times smaller a side."""

    def __init__(self, sizes: Sizes, width: int, blocks: int, factor: int) -> None:
        super().__init__()
        self.factor, self.sides = factor, sizes.image[1:]
        self.places = tuple(math.ceil(side / factor) for side in self.sides)
        stages = _Stages(width, blocks, int(math.log2(factor // PATCH)), self.places)
        self.encoder = nn.Sequential(*stages.from_patches(sizes.image[0]), nn.Conv2d(width, sizes.encoded, 1))
        self.decoder = nn.Sequential(_conv(sizes.latents, width), *stages.to_patches(sizes.output[0]))

    def encode(self, x: Tensor) -> Tensor:
        return self.encoder(_patches(x, self.factor))

    def decode(self, z: Tensor) -> Tensor:
        output = F.pixel_shuffle(self.decoder(z.contiguous(memory_format=torch.channels_last)), PATCH)
        return output[..., : self.sides[0], : self.sides[1]]

    def start_from(self, output: Tensor) -> None:
        self.decoder[-1].bias.data.copy_(output.mean((1, 2)).repeat_interleave(PATCH**2))  # type: ignore[operator]


class _Flatten(nn.Module):
    """In channels-last order, which needs no copy."""

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(0, 2, 3, 1).flatten(1)


class _Unflatten(nn.Unflatten):
    def __init__(self, rows: int, columns: int) -> None:
        super().__init__(1, (rows, columns, -1))

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x).permute(0, 3, 1, 2)
