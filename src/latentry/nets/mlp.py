"""Fully connected networks."""

import math

from torch import Tensor, nn

from latentry.nets.base import Linear, Residual, Sizes, VectorNetwork


class Mlp(VectorNetwork):
    """The textbook VAE. At width 256 and 32 latents on MNIST: 784-256-128-(32, 32) and back, 480,848 parameters."""

    def __init__(self, sizes: Sizes, width: int) -> None:
        image, encoded, latents, output = sizes

        def stack(*widths: int) -> list[nn.Module]:
            first, second, third = (Linear(widths[i], widths[i + 1]) for i in range(3))
            return [first, nn.ReLU(inplace=True), second, nn.ReLU(inplace=True), third]

        encoder = nn.Sequential(nn.Flatten(), *stack(math.prod(image), width, width // 2, encoded))
        decoder = nn.Sequential(*stack(latents, width // 2, width, math.prod(output)), nn.Unflatten(1, output))
        super().__init__(encoder, decoder)


def dense_block(width: int) -> nn.Module:
    return Residual(nn.LayerNorm(width), Linear(width, width), nn.SiLU(), Linear(width, width))


def dense_stack(inputs: int, width: int, outputs: int, blocks: int) -> list[nn.Module]:
    body = [dense_block(width) for _ in range(blocks)]
    return [Linear(inputs, width), *body, nn.SiLU(), Linear(width, outputs)]


class ResidualMlp(VectorNetwork):
    def __init__(self, sizes: Sizes, width: int, blocks: int) -> None:
        image, encoded, latents, output = sizes
        encoder = nn.Sequential(nn.Flatten(), *dense_stack(math.prod(image), width, encoded, blocks))
        decoder = nn.Sequential(*dense_stack(latents, width, math.prod(output), blocks), nn.Unflatten(1, output))
        super().__init__(encoder, decoder)

    def start_from(self, output: Tensor) -> None:
        self.decoder[-2].bias.data.copy_(output.flatten())  # type: ignore[operator]
