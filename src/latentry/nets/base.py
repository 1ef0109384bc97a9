"""What a VAE asks of its network."""

from torch import Tensor, nn

Shape = tuple[int, int, int]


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


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)
