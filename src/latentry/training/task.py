"""What the loop asks of the thing that it trains."""

from typing import Protocol

import torch
from torch import Tensor, nn


class Task(Protocol):
    model: nn.Module
    data: Tensor  # the training set, a row per example, on the CPU
    batch_size: int
    visits: int  # to each row in an epoch
    row_values: int  # in the largest of one row's `inputs`
    names: tuple[str, ...]  # of the figures that `loss` returns

    def inputs(self, rows: Tensor, generator: torch.Generator) -> tuple[Tensor, ...]:
        """All that `loss` needs for some rows of `data`, random draws included, on their device."""

    def weights(self, progress: float) -> dict[str, float]:
        """The scheduled numbers that `loss` takes."""

    def settled(self, progress: float) -> bool:
        """Whether the warm-up is over, so that weights from now may be kept or judged."""

    def loss(self, weights: dict[str, Tensor], *inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The loss of a batch, and its figures summed over the batch. It must not wait for the device."""

    def validate(self) -> tuple[float, dict[str, float]]:
        """A score, lower being better, and the figures behind it."""
