"""An autoencoder of residual blocks with no norms, and with linear ends.

A group norm divides by the standard deviation of the whole image. That erases contrast, which training must then spend
its steps to bring back, and it ties every pixel to the size of the image. Without norms, a tile gives what the whole
image gives. `export/as_autoencoder_kl.py` writes this network as an AutoencoderKL.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from latentry.components.base import zeroed

FIRST_LOG_VARIANCE = -6


def conv3x3(inputs: int, outputs: int, stride: int = 1) -> nn.Conv2d:
    """Build a convolution that starts by keeping the variance of its input. With a stride, its caller pads."""
    conv = nn.Conv2d(inputs, outputs, 3, stride, padding=int(stride == 1))
    nn.init.kaiming_uniform_(conv.weight, nonlinearity="linear")
    nn.init.zeros_(conv.bias)  # type: ignore[arg-type]
    return conv


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv1, self.conv2 = conv3x3(width, width), conv3x3(width, width)
        zeroed(self.conv2)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.conv2(F.silu(self.conv1(F.silu(x))))


class Downsample(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv = conv3x3(inputs, outputs, stride=2)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(F.pad(x, (0, 1, 0, 1)))


class Upsample(nn.Module):
    """A nearest-neighbour enlargement and a convolution, computed as one transposed convolution at 4/9 of the cost."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv = conv3x3(inputs, outputs)

    def forward(self, x: Tensor) -> Tensor:
        kernel = F.pad(self.conv.weight, (0, 1)) + F.pad(self.conv.weight, (1, 0))
        kernel = F.pad(kernel, (0, 0, 0, 1)) + F.pad(kernel, (0, 0, 1, 0))
        kernel = kernel.flip(2, 3).transpose(0, 1).contiguous(memory_format=torch.channels_last)
        return F.conv_transpose2d(x, kernel, self.conv.bias, stride=2, padding=1)


class SmallAutoencoder(nn.Module):
    """An autoencoder whose halves have a level for each resolution between two convolutions.

    A level ends by resampling.
    """

    def __init__(self, inputs: int, outputs: int, latents: int, widths: Sequence[int], blocks: int) -> None:
        """Build both halves. `widths` are those of each resolution, from the image's to the latent's."""
        super().__init__()
        self.widths, self.blocks = widths, blocks
        moments = conv3x3(widths[-1], 2 * latents)
        # A channel that starts as noise can be shut by the KL term before the decoder uses it, and never opens again.
        moments.bias.data[latents:] = FIRST_LOG_VARIANCE  # type: ignore[union-attr]
        self.encoder = nn.Sequential(conv3x3(inputs, widths[0]), *_levels(widths, blocks, blocks, Downsample), moments)
        self.decoder = nn.Sequential(
            conv3x3(latents, widths[-1]),
            *_levels(widths[::-1], blocks + 1, blocks, Upsample),
            conv3x3(widths[0], outputs),
        )


def _levels(widths: Sequence[int], blocks: int, last_blocks: int, resample: type[nn.Module]) -> list[nn.Sequential]:
    levels = [nn.Sequential(*(Block(a) for _ in range(blocks)), resample(a, b)) for a, b in pairwise(widths)]
    return [*levels, nn.Sequential(*(Block(widths[-1]) for _ in range(last_blocks)))]
