"""diffusers' AutoencoderKL as a network with spatial latents. It works on pixels in [-1, 1]."""

import math
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from latentry.errors import UserError
from latentry.nets.base import Network, Shape
from latentry.nets.optional import library

STEADY_SPREAD = 1.5


class Autoencoder(Network):
    def __init__(self, image: Shape, settings: dict[str, Any]) -> None:
        super().__init__()
        factor = 2 ** (len(settings["block_out_channels"]) - 1)
        if image[0] != settings["in_channels"]:
            raise UserError(f"This autoencoder takes {settings['in_channels']} channels: set data.channels to that.")
        if image[1] % factor or image[2] % factor:
            raise UserError(
                f"An autoencoder that makes each side {factor}x smaller cannot give back {image[1]} x {image[2]} "
                f"pixels. Set data.size to a multiple of {factor}."
            )
        self.settings, self.factor, self.places = settings, factor, (image[1] // factor, image[2] // factor)
        self.autoencoder = library("diffusers").AutoencoderKL.from_config(settings)

    def encode(self, x: Tensor) -> Tensor:
        pixels = (2 * x - 1).contiguous(memory_format=torch.channels_last)
        posterior = self.autoencoder.encode(pixels).latent_dist
        return torch.cat([posterior.mean, posterior.logvar], 1)  # its log-variance is clamped

    def decode(self, z: Tensor) -> Tensor:
        return self.autoencoder.decode(z.contiguous(memory_format=torch.channels_last)).sample

    @torch.no_grad()
    def start_near_linear(self) -> None:
        """Initialise so that the group norms start as a fixed gain.

        A group norm divides by the spread of the whole picture. That erases contrast, and it makes a network that
        was trained on crops fail on whole images. Two constant channels, large enough to set that spread by
        themselves, mend both, and the weights are still those of a plain AutoencoderKL.
        """
        for name, module in self.autoencoder.named_modules():
            role = name.rpartition(".")[2]
            if isinstance(module, nn.GroupNorm):
                module.weight.fill_(2 * STEADY_SPREAD)[:2] = 0
            elif role == "conv2":  # each residual block starts as the identity
                module.weight.zero_()
                module.bias.zero_()
            elif role in ("conv_in", "conv1", "conv", "conv_shortcut"):
                module.bias[:2] = torch.tensor([1, -1]) * STEADY_SPREAD * math.sqrt(module.out_channels / 2)
                if role in ("conv", "conv_shortcut"):  # no norm comes before these, so they ignore the constants
                    module.weight[:, :2] = 0

    def freeze_encoder(self) -> None:
        for name, parameter in self.autoencoder.named_parameters():
            parameter.requires_grad_(not name.startswith(("encoder.", "quant_conv.")))


def new_settings(image: Shape, outputs: int, latents: int, width: int, blocks: int, factor: int) -> dict[str, Any]:
    levels = factor.bit_length()
    return {
        "in_channels": image[0],
        "out_channels": outputs,
        "latent_channels": latents,
        "block_out_channels": [width * 2 ** min(level, 2) for level in range(levels)],
        "down_block_types": ["DownEncoderBlock2D"] * levels,
        "up_block_types": ["UpDecoderBlock2D"] * levels,
        "layers_per_block": blocks,
        "norm_num_groups": 1,
        "mid_block_add_attention": False,
        "sample_size": max(image[1:]),
    }


def read_pretrained(name: str) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The settings and weights of an AutoencoderKL in a folder or on the Hugging Face hub. Only safetensors."""
    kind, place = library("diffusers").AutoencoderKL, str(Path(name).expanduser())
    try:
        found = kind.load_config(place).get("_class_name")
        if found != "AutoencoderKL":
            raise UserError(f"model.pretrained {name!r} is a {found or 'model of another kind'}, not an AutoencoderKL.")
        model = kind.from_pretrained(place, use_safetensors=True, low_cpu_mem_usage=False)
    except (OSError, ValueError) as error:
        raise UserError(
            f"Cannot load model.pretrained {name!r}: {str(error).splitlines()[0]}\n"
            "Give a folder with an AutoencoderKL's config.json and safetensors, or its name on huggingface.co."
        ) from None
    return {key: value for key, value in model.config.items() if not key.startswith("_")}, model.state_dict()
