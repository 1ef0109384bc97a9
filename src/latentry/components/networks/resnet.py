"""Residual convolutions around one short latent vector, sized to the images."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from latentry.components.base import zeroed
from latentry.components.layers import Residual
from latentry.components.networks.base import Blocks, SequentialNetwork, Width
from latentry.config.schema import Shape

LARGEST_MAP, SMALLEST_MAP = 64, 5  # the longer side of the first map, and of the last, is at most this
NOMINAL_SIDE = 32  # of the map that has `width` channels. Each halving doubles them
WIDEST, NARROWEST = 16 / 3, 2 / 3  # times `width`


class ResNet(SequentialNetwork):
    """The image is cut into patches, and their map is halved until it is a few positions a side.

    The decoder enlarges by interpolation, which leaves none of the chequered patterns of a transposed convolution.
    """

    default_likelihood = "laplace"

    def __init__(
        self,
        image_shape: Shape,
        encoder_outputs: int,
        decoder_inputs: int,
        output_shape: Shape,
        width: Width = 24,
        blocks: Blocks = 1,
    ) -> None:
        patch = max(2, math.ceil(max(image_shape[1:]) / LARGEST_MAP))
        sizes = [tuple(math.ceil(side / patch) for side in image_shape[1:])]
        while max(sizes[-1]) > SMALLEST_MAP or len(sizes) < 2:
            sizes.append(tuple(math.ceil(side / 2) for side in sizes[-1]))
        widths = [_channels(width, size) for size in sizes]
        flat = widths[-1] * math.prod(sizes[-1])

        encoder: list[nn.Module] = [_conv(image_shape[0] * patch**2, widths[0])]
        decoder: list[nn.Module] = [nn.SiLU(), _conv(widths[0], output_shape[0] * patch**2)]
        for level, (fine, coarse) in enumerate(pairwise(widths)):
            # The finest maps cost the most, so they get the fewest layers.
            encoder += [nn.SiLU(), _conv(fine, coarse, 2), *(_block(coarse) for _ in range(blocks * (level > 0)))]
            enlarge = nn.Upsample(sizes[level], mode="bilinear")
            up = [_conv(coarse, fine), enlarge] if level else [nn.Conv2d(coarse, fine, 1), enlarge, _conv(fine, fine)]
            decoder = [*(_block(coarse) for _ in range(blocks)), *up, *decoder]
        super().__init__(
            nn.Sequential(*encoder, nn.Flatten(), nn.LayerNorm(flat), nn.Linear(flat, encoder_outputs)),
            nn.Sequential(nn.Linear(decoder_inputs, flat), _Unflatten(1, (-1, *sizes[-1])), *decoder),
        )
        self.patch, self.size = patch, image_shape[1:]

    def encode(self, x: Tensor, embedding: Tensor | None = None) -> Tensor:
        if any(margins := [-side % self.patch for side in x.shape[2:]]):
            x = F.pad(x, (0, margins[1], 0, margins[0]), "replicate")
        return super().encode(_channels_last(F.pixel_unshuffle(2 * x - 1, self.patch)), embedding)

    def decode(self, z: Tensor, embedding: Tensor | None = None) -> Tensor:
        return F.pixel_shuffle(super().decode(z, embedding), self.patch)[..., : self.size[0], : self.size[1]]

    @property
    def last_layer(self) -> Tensor:
        return self.decoder[-1].get_parameter("weight")

    def start_from(self, output: Tensor) -> None:
        self.decoder[-1].get_parameter("bias").data.copy_(output.mean((1, 2)).repeat_interleave(self.patch**2))


def _channels(width: int, size: tuple[int, ...]) -> int:
    """Return the channels of a map: a multiple of 8 where there are that many, as a CPU's kernels prefer."""
    channels = width * min(max(NOMINAL_SIDE / max(size), NARROWEST), WIDEST)
    return 8 * round(channels / 8) or math.ceil(channels)


def _conv(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Conv2d(inputs, outputs, 3, stride, 1)


def _block(width: int) -> nn.Module:
    return Residual(nn.SiLU(), _conv(width, width), nn.SiLU(), zeroed(_conv(width, width)))


def _channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)


class _Unflatten(nn.Unflatten):
    def forward(self, x: Tensor) -> Tensor:
        return _channels_last(super().forward(x))
