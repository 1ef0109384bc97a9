"""FiLM (Perez et al. 2018): an embedding scales and shifts the channels that enter each block or activation."""

from torch import Tensor, nn

from latentry.components.base import zeroed
from latentry.components.layers import Residual


class Modulation(nn.Module):
    """A modulation acts on the layers of one `nn.Sequential`, and starts as the identity."""

    def __init__(self, layers: nn.Sequential, embedding_size: int) -> None:
        super().__init__()
        self.widths, width = dict[str, int](), 0
        for name, layer in layers.named_children():
            weighted = [one for one in layer.modules() if isinstance(one, nn.Linear | nn.Conv2d)]
            width = len(weighted[-1].weight) if weighted else width
            if isinstance(layer, Residual | nn.ReLU | nn.SiLU):
                self.widths[name] = width
        self.linear = zeroed(nn.Linear(embedding_size, 2 * sum(self.widths.values()), bias=False))

    def forward(self, embedding: Tensor) -> dict[str, Tensor]:
        """Return each layer's scales and shifts for `modulated`, by the layer's name."""
        return dict(
            zip(self.widths, self.linear(embedding).split([2 * n for n in self.widths.values()], 1), strict=True)
        )


def modulated(x: Tensor, change: Tensor | None) -> Tensor:
    if change is None:
        return x
    scale, shift = change[(..., *[None] * (x.dim() - 2))].chunk(2, 1)
    return x * (1 + scale) + shift
