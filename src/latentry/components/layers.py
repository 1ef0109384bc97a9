"""Layers and options that several components share."""

from typing import Annotated

from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

LatentWidth = Annotated[int, Field(ge=2, le=2048)]  # of the small networks within a posterior or a prior
Classes = Annotated[int, Field(ge=2, le=4096)]


def bounded(x: Tensor, low: float, high: float) -> Tensor:
    """Clamp `x`, with a gradient that takes one pass where that of `clamp` takes four."""
    return F.hardtanh(x, low, high)


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


def dense_block(width: int) -> nn.Module:
    return Residual(nn.LayerNorm(width), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width))


def dense_stack(inputs: int, width: int, outputs: int, blocks: int) -> list[nn.Module]:
    body = [dense_block(width) for _ in range(blocks)]
    return [nn.Linear(inputs, width), *body, nn.SiLU(), nn.Linear(width, outputs)]
