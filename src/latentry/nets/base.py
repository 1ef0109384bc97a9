"""What a VAE asks of its network."""

import torch
from torch import Tensor, nn

Shape = tuple[int, int, int]
ONEDNN = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()


class Network(nn.Module):
    latent_shape: tuple[int, ...]

    def encode(self, x: Tensor) -> Tensor:
        """Images in [0, 1] to the posterior's mean and log-variance, joined on axis 1."""
        raise NotImplementedError

    def decode(self, z: Tensor) -> Tensor:
        """Latents (batch, *latent_shape) to the likelihood's parameters, (batch, outputs, H, W)."""
        raise NotImplementedError

    def start_from(self, output: Tensor) -> None:
        """Make the untrained decoder give about `output`, where the network allows it."""


class VectorNetwork(Network):
    """An encoder and a decoder around one vector of latents."""

    def __init__(self, encoder: nn.Module, decoder: nn.Module, latent_size: int) -> None:
        super().__init__()
        self.encoder, self.decoder, self.latent_shape = encoder, decoder, (latent_size,)

    def encode(self, x: Tensor) -> Tensor:
        return self.encoder(x)

    def decode(self, z: Tensor) -> Tensor:
        return self.decoder(z)


class Linear(nn.Linear):
    """Evaluation on a CPU goes through oneDNN, which on AMD is twice as fast as torch's default."""

    def forward(self, x: Tensor) -> Tensor:
        if x.is_cpu and ONEDNN and not (torch.is_grad_enabled() or torch.is_autocast_enabled("cpu")):
            return torch.ops.mkldnn._linear_pointwise(x, self.weight, self.bias, "none", [], "")
        return super().forward(x)


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)
