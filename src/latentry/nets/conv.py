"""Residual convolutional networks.

They fold 4 x 4 patches into channels first and unfold them last, so no convolution runs at full resolution: that is
what makes them quick on a CPU.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from latentry.nets.base import Network, Residual, Sizes, VectorNetwork, places_of
from latentry.nets.mlp import dense_stack

PATCH, LARGEST_MAP = 4, 8


def _towers(sizes: Sizes, width: int, blocks: int, halvings: int, normed: bool) -> tuple[list[nn.Module], ...]:
    """The layers from an image's patches down to the smallest map, and those from there up to the output's patches."""

    def conv(inputs: int = width, outputs: int = width) -> nn.Module:
        return nn.Conv2d(inputs, outputs, 3, padding=1)

    def stage() -> list[nn.Module]:
        norm = nn.BatchNorm2d if normed else nn.Identity
        return [Residual(norm(width), nn.SiLU(), conv(), nn.SiLU(), conv()) for _ in range(blocks)]

    down = [layer for _ in range(halvings) for layer in (nn.Conv2d(width, width, 4, 2, 1), *stage())]
    up = [layer for _ in range(halvings) for layer in (conv(width, 4 * width), nn.PixelShuffle(2), *stage())]
    return (
        [conv(sizes.image[0] * PATCH**2), *stage(), *down, nn.SiLU()],
        [*stage(), *up, nn.SiLU(), conv(width, sizes.output[0] * PATCH**2)],
    )


def _patches(x: Tensor) -> Tensor:
    return F.pixel_unshuffle(x, PATCH).contiguous(memory_format=torch.channels_last)


class Conv(VectorNetwork):
    """For images of any size. It halves the map until its longer side is at most 8, and dense layers follow."""

    def __init__(self, sizes: Sizes, width: int, blocks: int) -> None:
        image, encoded, latents, output = sizes
        halvings = max(0, math.ceil(math.log2(max(image[1:]) / (PATCH * LARGEST_MAP))))
        stride = PATCH * 2**halvings
        rows, columns = (math.ceil(side / stride) for side in image[1:])
        flat, dense = rows * columns * width, 8 * width
        down, up = _towers(sizes, width, blocks, halvings, normed=rows * columns > 1)  # one value has no variance
        super().__init__(
            nn.Sequential(*down, _Flatten(), *dense_stack(flat, dense, encoded, blocks)),
            nn.Sequential(*dense_stack(latents, dense, flat, blocks), _Unflatten(rows, columns), *up),
        )
        self.padding = (0, columns * stride - image[2], 0, rows * stride - image[1])
        self.offset = nn.Parameter(torch.zeros(math.prod(output)))  # flat, so that weight decay passes it over
        self.output = output

    def encode(self, x: Tensor) -> Tensor:
        return self.encoder(_patches(F.pad(x, self.padding) if any(self.padding) else x))

    def decode(self, z: Tensor) -> Tensor:
        _, height, width = self.output
        return F.pixel_shuffle(super().decode(z), PATCH)[..., :height, :width] + self.offset.view(self.output)

    def start_from(self, output: Tensor) -> None:
        self.offset.data.copy_(output.flatten())


class ConvGrid(Network):
    """Without the dense layers: a latent at each place of a map that is `factor` times smaller a side."""

    def __init__(self, sizes: Sizes, width: int, blocks: int, factor: int) -> None:
        super().__init__()
        self.places = places_of(sizes.image, factor)
        down, up = _towers(sizes, width, blocks, int(math.log2(factor // PATCH)), normed=math.prod(self.places) > 1)
        self.encoder = nn.Sequential(*down, nn.Conv2d(width, sizes.encoded, 1))
        self.decoder = nn.Sequential(nn.Conv2d(sizes.latents, width, 3, padding=1), *up)

    def encode(self, x: Tensor) -> Tensor:
        return self.encoder(_patches(x))

    def decode(self, z: Tensor) -> Tensor:
        return F.pixel_shuffle(self.decoder(z.contiguous(memory_format=torch.channels_last)), PATCH)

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
