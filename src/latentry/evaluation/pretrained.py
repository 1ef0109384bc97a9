"""A published AutoencoderKL, made to reconstruct grey or colour images of any size."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from latentry.components.networks.autoencoder_files import read_autoencoder
from latentry.config.schema import Shape
from latentry.data.location import find

SEED = 7


def located(name: str) -> str:
    """Return the path as this process finds it, or else the name, which is one on huggingface.co."""
    return str(find(name)) if find(name).exists() else name


class PretrainedAutoencoder(nn.Module):
    def __init__(self, location: str) -> None:
        super().__init__()
        self.autoencoder = read_autoencoder(located(location), "evaluate.references").eval()
        self.config, self.generator = self.autoencoder.config, torch.Generator().manual_seed(SEED)
        self.factor = 2 ** (len(self.config.block_out_channels) - 1)

    def latent_values(self, shape: Shape) -> int:
        return self.config.latent_channels * math.ceil(shape[1] / self.factor) * math.ceil(shape[2] / self.factor)

    def forward(self, x: Tensor) -> Tensor:
        """Reconstruct images in [0, 1] from one posterior sample, as the model's own metrics do."""
        _, channels, height, width = x.shape
        padded = F.pad(x, (0, -width % self.factor, 0, -height % self.factor), "replicate")
        posterior = self.autoencoder.encode(2 * _with_channels(padded, self.config.in_channels) - 1).latent_dist
        decoded = self.autoencoder.decode(posterior.sample(self.generator)).sample[..., :height, :width]
        return _with_channels((decoded / 2 + 0.5).clamp(0, 1), channels)


def _with_channels(x: Tensor, channels: int) -> Tensor:
    return x if x.shape[1] == channels else x.mean(1, keepdim=True).expand(-1, channels, -1, -1)
