"""Masked convolutions (van den Oord et al. 2016): an output sees only the positions before it in reading order."""

from collections.abc import Iterator
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

FIRST_REACH = 3


class MaskedConv(nn.Conv2d):
    """A convolution that sees `reach` rows above, as many columns to each side, and the left of its own row."""

    def __init__(self, inputs: int, outputs: int, reach: int, itself: bool) -> None:
        super().__init__(inputs, outputs, (reach + 1, 2 * reach + 1))
        self.margins = (reach, reach, reach, 0)
        self.mask = nn.Buffer(torch.ones(self.kernel_size), persistent=False)
        self.mask[-1, reach + itself :] = 0

    def forward(self, x: Tensor) -> Tensor:
        return self.within(F.pad(x, self.margins))

    def within(self, x: Tensor) -> Tensor:
        """Convolve an input that already has its margins."""
        return F.conv2d(x, self.weight * self.mask, self.bias)


class Causal(nn.Module):
    """A wide first layer and residual ones after it. It has no batch norm, whose statistics would see ahead.

    At full resolution a CPU spends much of its time on activations, so these are Hardswish, which needs no exp.
    """

    def __init__(self, inputs: int, width: int, layers: int, skipped: int = 0) -> None:
        super().__init__()
        self.first = MaskedConv(inputs + 1, width, FIRST_REACH, itself=False)
        self.later = nn.ModuleList(MaskedConv(width, width, 1, itself=True) for _ in range(layers - 1))
        self.skips = nn.ModuleList(nn.Conv2d(skipped, width, 1) for _ in self.later if skipped)

    def forward(self, x: Tensor, skipped: Tensor | None = None) -> Tensor:
        """Return features (N, width, H, W). `skipped` is a map that every layer reads."""
        hidden = self.first(_marked(x).contiguous(memory_format=torch.channels_last))
        for number, layer in enumerate(self.later):
            hidden = hidden + self.skips[number](skipped) if self.skips else hidden
            hidden = hidden + layer(F.hardswish(hidden))
        return hidden

    def in_order(self, x: Tensor, skipped: Tensor | None = None) -> Iterator[tuple[int, int, Tensor]]:
        """Yield each row and column, and the output there as (N, width). Fill that position of `x` before going on.

        Every layer keeps its last two rows, so a whole map costs as much arithmetic as one `forward`.
        """
        count, _, rows, columns = x.shape
        kept = x.new_zeros(len(self.later), count, self.first.out_channels, 2, columns + 2)
        for row in range(rows):
            kept[..., 0, :] = kept[..., 1, :]
            for column in range(columns):
                top, left, right = row - FIRST_REACH, column - FIRST_REACH, column + FIRST_REACH + 1
                near = _marked(x[:, :, max(top, 0) : row + 1, max(left, 0) : right])
                hidden = self.first.within(F.pad(near, (max(-left, 0), max(right - columns, 0), max(-top, 0), 0)))
                for number, layer in enumerate(self.later):
                    if self.skips and skipped is not None:
                        hidden = hidden + self.skips[number](skipped[..., row, column, None, None])
                    kept[number, ..., 1, column + 1] = F.hardswish(hidden.flatten(1))
                    hidden = hidden + cast(MaskedConv, layer).within(kept[number, ..., column : column + 3])
                yield row, column, hidden.flatten(1)


def _marked(x: Tensor) -> Tensor:
    """Add a channel of ones, which tells the image from its margins."""
    return F.pad(x, (0, 0, 0, 0, 0, 1), value=1)
