"""A residual convolutional network for images of any size.

It folds 4 x 4 patches into channels first and unfolds them last, so no convolution runs at full resolution: that is
what makes it quick on a CPU. Further stages halve the map until its longer side is at most 8.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from latentry.nets.base import Residual, Shape, VectorNetwork
from latentry.nets.mlp import dense_stack

PATCH, LARGEST_MAP = 4, 8


class Conv(VectorNetwork):
    def __init__(self, image: Shape, output: Shape, latent_size: int, width: int, blocks: int) -> None:
        halvings = max(0, math.ceil(math.log2(max(image[1:]) / (PATCH * LARGEST_MAP))))
        stride = PATCH * 2**halvings
        rows, columns = (math.ceil(side / stride) for side in image[1:])
        flat, dense = rows * columns * width, 8 * width

        def conv(inputs: int = width, outputs: int = width) -> nn.Module:
            return nn.Conv2d(inputs, outputs, 3, padding=1)

        def stage() -> list[nn.Module]:
            norm = nn.BatchNorm2d if rows * columns > 1 else nn.Identity  # one value has no variance
            return [Residual(norm(width), nn.SiLU(), conv(), nn.SiLU(), conv()) for _ in range(blocks)]

        down = [layer for _ in range(halvings) for layer in (nn.Conv2d(width, width, 4, 2, 1), *stage())]
        up = [layer for _ in range(halvings) for layer in (conv(width, 4 * width), nn.PixelShuffle(2), *stage())]
        encoder = nn.Sequential(
            conv(image[0] * PATCH**2),
            *stage(),
            *down,
            nn.SiLU(),
            _Flatten(),
            *dense_stack(flat, dense, 2 * latent_size, blocks),
        )
        decoder = nn.Sequential(
            *dense_stack(latent_size, dense, flat, blocks),
            _Unflatten(rows, columns),
            *stage(),
            *up,
            nn.SiLU(),
            conv(width, output[0] * PATCH**2),
        )
        super().__init__(encoder, decoder, latent_size)
        self.padding = (0, columns * stride - image[2], 0, rows * stride - image[1])
        self.offset = nn.Parameter(torch.zeros(math.prod(output)))  # flat, so that weight decay passes it over
        self.output = output

    def encode(self, x: Tensor) -> Tensor:
        patches = F.pixel_unshuffle(F.pad(x, self.padding) if any(self.padding) else x, PATCH)
        return self.encoder(patches.contiguous(memory_format=torch.channels_last))

    def decode(self, z: Tensor) -> Tensor:
        _, height, width = self.output
        return F.pixel_shuffle(self.decoder(z), PATCH)[..., :height, :width] + self.offset.view(self.output)

    def start_from(self, output: Tensor) -> None:
        self.offset.data.copy_(output.flatten())


class _Flatten(nn.Module):
    """In channels-last order, which needs no copy."""

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(0, 2, 3, 1).flatten(1)


class _Unflatten(nn.Unflatten):
    def __init__(self, rows: int, columns: int) -> None:
        super().__init__(1, (rows, columns, -1))

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x).permute(0, 3, 1, 2)
