"""Residual dense layers."""

import math

from torch import Tensor, nn

from latentry.components.layers import dense_stack
from latentry.components.networks.base import Blocks, SequentialNetwork, Width
from latentry.config.schema import Shape


class ResidualMlp(SequentialNetwork):
    def __init__(
        self,
        image_shape: Shape,
        encoder_outputs: int,
        decoder_inputs: int,
        output_shape: Shape,
        width: Width = 32,
        blocks: Blocks = 2,
    ) -> None:
        encoder = nn.Sequential(nn.Flatten(), *dense_stack(math.prod(image_shape), width, encoder_outputs, blocks))
        decoder = nn.Sequential(
            *dense_stack(decoder_inputs, width, math.prod(output_shape), blocks), nn.Unflatten(1, output_shape)
        )
        super().__init__(encoder, decoder)

    def start_from(self, output: Tensor) -> None:
        self.decoder[-2].bias.data.copy_(output.flatten())  # type: ignore[operator]
