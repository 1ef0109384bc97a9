"""A network: gated dense layers, with dropout.

Copy this file beside params.yaml, and set `model.network: gated_network:Gated` and `model.hidden: 300`.
"""

import math

from torch import Tensor, nn


class Gated(nn.Module):
    def __init__(
        self,
        image_shape: tuple[int, int, int],
        encoder_outputs: int,
        decoder_inputs: int,
        output_shape: tuple[int, int, int],
        hidden: int = 300,
        dropout: float = 0.05,
    ) -> None:
        super().__init__()

        def stack(inputs: int, outputs: int) -> list[nn.Module]:
            first, second = nn.Linear(inputs, 2 * hidden), nn.Linear(hidden, 2 * hidden)
            return [first, nn.GLU(), nn.Dropout(dropout), second, nn.GLU(), nn.Linear(hidden, outputs)]

        self.encoder = nn.Sequential(nn.Flatten(), *stack(math.prod(image_shape), encoder_outputs))
        self.decoder = nn.Sequential(*stack(decoder_inputs, math.prod(output_shape)), nn.Unflatten(1, output_shape))

    def encode(self, x: Tensor) -> Tensor:
        return self.encoder(x)

    def decode(self, z: Tensor) -> Tensor:
        return self.decoder(z)
