"""Residual convolutions, then residual dense layers."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from latentry.components.layers import dense_stack
from latentry.components.networks.base import Blocks, SequentialNetwork, Width
from latentry.components.networks.patches import PATCH, Stages, patches_of
from latentry.config.schema import Shape

LARGEST_MAP = 8


class Conv(SequentialNetwork):
    """A network for images of any size.

    It halves the map until its longer side is at most 8, and dense layers follow.
    """

    def __init__(
        self,
        image_shape: Shape,
        encoder_outputs: int,
        decoder_inputs: int,
        output_shape: Shape,
        width: Width = 32,
        blocks: Blocks = 2,
    ) -> None:
        halvings = max(0, math.ceil(math.log2(max(image_shape[1:]) / (PATCH * LARGEST_MAP))))
        stride = PATCH * 2**halvings
        rows, columns = (math.ceil(side / stride) for side in image_shape[1:])
        flat, dense = rows * columns * width, 8 * width
        stages = Stages(width, blocks, halvings, (rows, columns))
        super().__init__(
            nn.Sequential(
                *stages.from_patches(image_shape[0]), _Flatten(), *dense_stack(flat, dense, encoder_outputs, blocks)
            ),
            nn.Sequential(
                *dense_stack(decoder_inputs, dense, flat, blocks),
                _Unflatten(rows, columns),
                *stages.to_patches(output_shape[0]),
            ),
        )
        self.offset = nn.Parameter(torch.zeros(math.prod(output_shape)))  # flat, so that weight decay passes it over
        self.output, self.stride = output_shape, stride

    def encode(self, x: Tensor, embedding: Tensor | None = None) -> Tensor:
        return super().encode(patches_of(x, self.stride), embedding)

    def decode(self, z: Tensor, embedding: Tensor | None = None) -> Tensor:
        _, height, width = self.output
        return F.pixel_shuffle(super().decode(z, embedding), PATCH)[..., :height, :width] + self.offset.view(
            self.output
        )

    def start_from(self, output: Tensor) -> None:
        self.offset.data.copy_(output.flatten())


class _Flatten(nn.Module):
    """A layer that flattens a map in channels-last order, which needs no copy."""

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(0, 2, 3, 1).flatten(1)


class _Unflatten(nn.Unflatten):
    def __init__(self, rows: int, columns: int) -> None:
        super().__init__(1, (rows, columns, -1))

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x).permute(0, 3, 1, 2)
