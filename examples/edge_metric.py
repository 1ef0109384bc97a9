"""A metric: how far the edges of reconstructions are from those of their images.

Copy this file beside params.yaml, and set `evaluate.metrics: [edge_metric:EdgeError]`.
"""

from torch import Tensor, nn


class EdgeError(nn.Module):
    higher_is_better = False
    label, unit, format = "Edge error", "of white", ".2%"  # for the terminal, the page, the card and the gate

    def forward(self, images: Tensor, reconstructions: Tensor) -> Tensor:
        """For each image, the mean absolute error of the differences between neighbouring pixels."""
        error = reconstructions - images
        return (error.diff(dim=2).abs().mean((1, 2, 3)) + error.diff(dim=3).abs().mean((1, 2, 3))) / 2
