"""A published AutoencoderKL, made to reconstruct grey or colour images of any size."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from latentry.components.networks.autoencoder_files import cached_autoencoder, is_hub_name, read_autoencoder
from latentry.config.schema import Shape
from latentry.console import say
from latentry.data.location import find
from latentry.errors import UserError

SEED = 7


def located(name: str) -> str:
    """Return the path as this process finds it, or else the name, which is one on huggingface.co."""
    return str(find(name)) if find(name).exists() else name


def read_reference(name: str) -> Any:
    """Read an autoencoder of `evaluate.references`. If it cannot be downloaded, say so and return None."""
    try:
        return read_autoencoder(located(name), "evaluate.references")
    except UserError as error:
        if not is_hub_name(located(name)) or cached_autoencoder(name):
            raise UserError(f"{error}\nTo do without it, take it out of evaluate.references.") from None
        say(f"{name} is no folder, and cannot be downloaded from huggingface.co, so the report will lack it.")
        return None


class PretrainedAutoencoder(nn.Module):
    def __init__(self, autoencoder: Any) -> None:
        super().__init__()
        self.autoencoder = autoencoder.eval().to(memory_format=torch.channels_last)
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
