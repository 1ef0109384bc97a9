"""What a VAE asks of its network."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

Shape = tuple[int, int, int]
ONEDNN = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()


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

    @torch.no_grad()
    def add_skips(self, latents: int) -> None:
        """Let the latent into the decoder again before each later block or activation (Dieng et al. 2019)."""
        hidden = torch.zeros(1, latents)
        for number, layer in enumerate(self.decoder.eval()):
            if number > 1 and isinstance(layer, Residual | nn.ReLU | nn.SiLU):
                self.skips[str(number)] = Linear(latents, hidden.shape[1], bias=False)
            hidden = layer(hidden)
        self.decoder.train()

    def encode(self, x: Tensor) -> Tensor:
        return self.encoder(x)

    def decode(self, z: Tensor) -> Tensor:
        hidden = z
        for name, layer in self.decoder.named_children():
            if name in self.skips:
                hidden = hidden + self.skips[name](z).view(len(z), -1, *[1] * (hidden.dim() - 2))
            hidden = layer(hidden)
        return hidden


class Linear(nn.Linear):
    """Evaluation on a CPU goes through oneDNN, which on AMD is twice as fast as torch's default."""

    def forward(self, x: Tensor) -> Tensor:
        if x.is_cpu and x.dim() > 1 and ONEDNN and not (torch.is_grad_enabled() or torch.is_autocast_enabled("cpu")):
            return torch.ops.mkldnn._linear_pointwise(x, self.weight, self.bias, "none", [], "")
        return super().forward(x)


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)
