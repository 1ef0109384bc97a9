"""The textbook network: two hidden layers each way."""

import math

from torch import nn

from latentry.components.networks.base import SequentialNetwork, Width
from latentry.config.schema import Shape


class Mlp(SequentialNetwork):
    """The textbook VAE. At width 256 and 32 latents on MNIST: 784-256-128-(32, 32) and back, 480,848 parameters."""

    def __init__(
        self, image_shape: Shape, encoder_outputs: int, decoder_inputs: int, output_shape: Shape, width: Width = 32
    ) -> None:
        def stack(*widths: int) -> list[nn.Module]:
            first, second, third = (nn.Linear(widths[i], widths[i + 1]) for i in range(3))
            return [first, nn.ReLU(inplace=True), second, nn.ReLU(inplace=True), third]

        encoder = nn.Sequential(nn.Flatten(), *stack(math.prod(image_shape), width, width // 2, encoder_outputs))
        decoder = nn.Sequential(
            *stack(decoder_inputs, width // 2, width, math.prod(output_shape)), nn.Unflatten(1, output_shape)
        )
        super().__init__(encoder, decoder)
