"""diffusers' AutoencoderKL as a network with spatial latents. It works on pixels in [-1, 1]."""

import math
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from latentry.errors import UserError
from latentry.nets.base import Network, Shape
from latentry.nets.optional import library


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
        self.autoencoder = library("diffusers").AutoencoderKL.from_config(settings)
        self.latent_shape = (settings["latent_channels"], image[1] // factor, image[2] // factor)

    def encode(self, x: Tensor) -> Tensor:
        pixels = (2 * x - 1).contiguous(memory_format=torch.channels_last)
        posterior = self.autoencoder.encode(pixels).latent_dist
        return torch.cat([posterior.mean, posterior.logvar], 1)  # its log-variance is clamped

    def decode(self, z: Tensor) -> Tensor:
        return self.autoencoder.decode(z.contiguous(memory_format=torch.channels_last)).sample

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
        "norm_num_groups": math.gcd(width // 4 or 1, width, 32),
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
