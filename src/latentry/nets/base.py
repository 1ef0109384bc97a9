"""What a VAE asks of its network."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import Linear

Shape = tuple[int, int, int]


class Sizes(NamedTuple):
    """What the other parts ask of a network."""

    image: Shape
    encoded: int  # values that the encoder gives, at each place
    latents: int  # values that the decoder takes, at each place
    output: Shape


class Network(nn.Module):
    places: tuple[int, ...] = ()  # the rows and columns of a spatial latent
    factor = 1  # the pixels along the side of one place

    def encode(self, x: Tensor) -> Tensor:
        """Images in [0, 1] to the posterior's parameters, (batch, encoded, *places)."""
        raise NotImplementedError

    def decode(self, z: Tensor) -> Tensor:
        """Latents (batch, latents, *places) to the likelihood's parameters, (batch, outputs, H, W)."""
        raise NotImplementedError

    def start_from(self, output: Tensor) -> None:
        """Make the untrained decoder give about `output`, where the network allows it."""


class VectorNetwork(Network):
    """An encoder and a decoder around one vector of latents."""

    def __init__(self, encoder: nn.Module, decoder: nn.Sequential) -> None:
        super().__init__()
        self.encoder, self.decoder, self.skips = encoder, decoder, nn.ModuleDict()
        self.pieces: dict[str, slice] = {}

    @torch.no_grad()
    def add_skips(self, latents: int, pieces: list[slice]) -> None:
        """Let the latent into the decoder again before each later block or activation (Dieng et al. 2019).

        `pieces` of the latent take turns, from the first such place to the last.
        """
        hidden, widths = torch.zeros(1, latents), {}
        for number, layer in enumerate(self.decoder.eval()):
            if number > 1 and isinstance(layer, Residual | nn.ReLU | nn.SiLU):
                widths[str(number)] = hidden.shape[1]
            hidden = layer(hidden)
        self.decoder.train()
        for turn, (name, width) in enumerate(widths.items(), 1):
            self.pieces[name] = piece = pieces[(turn * len(pieces) - 1) // len(widths)]
            self.skips[name] = zeroed(Linear(len(range(latents)[piece]), width, bias=False))

    def encode(self, x: Tensor) -> Tensor:
        return self.encoder(x)

    def decode(self, z: Tensor) -> Tensor:
        if not self.pieces:
            return self.decoder(z)
        hidden = z
        for name, layer in self.decoder.named_children():
            if name in self.skips:
                extra = self.skips[name](z[:, self.pieces[name]].contiguous())
                hidden = hidden + extra.view(len(z), -1, *[1] * (hidden.dim() - 2))
            hidden = layer(hidden)
        return hidden


def zeroed(layer: nn.Module) -> nn.Module:
    """For a branch that should start by adding nothing."""
    for weight in layer.parameters():
        weight.data.zero_()
    return layer


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)
