"""Masked convolutions (van den Oord et al. 2016): an output sees only the places before its own, in reading order."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

FIRST_REACH = 3


class MaskedConv(nn.Conv2d):
    """It sees `reach` rows above and as many columns to each side, and in its own row what lies to the left."""

    def __init__(self, inputs: int, outputs: int, reach: int, itself: bool) -> None:
        super().__init__(inputs, outputs, (reach + 1, 2 * reach + 1))
        self.margins = (reach, reach, reach, 0)
        self.mask = nn.Buffer(torch.ones(self.kernel_size), persistent=False)
        self.mask[-1, reach + itself :] = 0

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(F.pad(x, self.margins), self.weight * self.mask, self.bias)


class Causal(nn.Module):
    """A wide first layer and residual ones after it. It has no batch norm, whose statistics would see ahead.

    At full resolution a CPU spends much of its time on activations, so these are Hardswish, which needs no exp.
    """

    def __init__(self, inputs: int, width: int, layers: int, skipped: int = 0) -> None:
        super().__init__()
        self.first, self.reach = MaskedConv(inputs + 1, width, FIRST_REACH, itself=False), FIRST_REACH + layers - 1
        self.later = nn.ModuleList(MaskedConv(width, width, 1, itself=True) for _ in range(layers - 1))
        self.skips = nn.ModuleList(nn.Conv2d(skipped, width, 1) for _ in self.later if skipped)

    def forward(self, x: Tensor, skipped: Tensor | None = None) -> Tensor:
        """(N, width, H, W). `skipped` is a map that every layer reads."""
        marked = F.pad(x, (0, 0, 0, 0, 0, 1), value=1)  # a channel of ones tells the image from its margins
        hidden = self.first(marked.contiguous(memory_format=torch.channels_last))
        for number, layer in enumerate(self.later):
            hidden = hidden + self.skips[number](skipped) if self.skips else hidden
            hidden = hidden + layer(F.hardswish(hidden))
        return hidden

    def window(self, row: int, column: int) -> tuple[Any, Any]:
        """Two indices: of all the input that one place sees, and of that place in the output for it."""
        top, left = max(row - self.reach, 0), max(column - self.reach, 0)
        return (..., slice(top, row + 1), slice(left, column + self.reach + 1)), (..., -1, column - left)
