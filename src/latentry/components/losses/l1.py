"""The mean absolute error of reconstructions."""

from torch import Tensor

from latentry.components.losses.base import Loss


class L1(Loss):
    per_value = True

    def forward(self, images: Tensor, reconstructions: Tensor) -> Tensor:
        return (reconstructions - images).abs().mean((1, 2, 3))
