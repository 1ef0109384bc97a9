"""diffusers' AutoencoderKL as a network with spatial latents. It works on pixels in [-1, 1]."""

import math
from collections.abc import Mapping
from typing import Any, Literal

import torch
from torch import Tensor, nn

from latentry.components.networks.autoencoder_files import read_autoencoder
from latentry.components.networks.base import Blocks, Network, Pretrained, Width
from latentry.components.optional import library
from latentry.config.schema import Params, Shape
from latentry.errors import UserError

STEADY_STD = 1.5


class Autoencoder(Network):
    needs = ("posterior.diagonal_gaussian",)
    requirements = ("diffusers",)
    spatial = takes_pretrained = True
    takes_classes = False  # so that it stays a model that diffusers loads
    default_likelihood = "gaussian"
    any_size = True

    def __init__(
        self,
        image_shape: Shape,
        decoder_inputs: int,
        output_shape: Shape,
        settings: dict[str, Any] | None,
        width: Width = 32,
        blocks: Blocks = 2,
        downsample: Literal[4, 8] = 4,
    ) -> None:
        super().__init__()
        image, fresh = image_shape, settings is None
        settings = settings or _new_settings(image, output_shape[0], decoder_inputs, width, blocks, downsample)
        factor = 2 ** (len(settings["block_out_channels"]) - 1)
        if image[0] != settings["in_channels"]:
            raise UserError(f"This autoencoder takes {settings['in_channels']} channels: set data.channels to that.")
        if image[1] % factor or image[2] % factor:
            raise UserError(
                f"An autoencoder that makes each side {factor}x smaller cannot give back {image[1]} x {image[2]} "
                f"pixels. Set data.size to a multiple of {factor}."
            )
        self.settings, self.factor = settings, factor
        self.autoencoder = library("diffusers").AutoencoderKL.from_config(settings)
        if fresh:
            self._start_near_linear()

    @classmethod
    def check_params(cls, params: Params, options: Mapping[str, Any]) -> None:
        if params.model.pretrained:  # it brings sizes of its own
            return
        if options["width"] < 4:
            raise UserError("autoencoder-kl needs a model.width of at least 4.")
        for name, sides in (("data.size", params.data.sides or ()), ("train.crop", [params.train.crop_side or 0])):
            if any(side % options["downsample"] for side in sides):
                raise UserError(f"{name} must be a multiple of model.downsample ({options['downsample']}).")

    def positions_for(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        if shape[1] % self.factor or shape[2] % self.factor:
            raise UserError(f"train.crop must be a multiple of {self.factor} for this autoencoder.")
        return shape[1] // self.factor, shape[2] // self.factor

    def encode(self, x: Tensor) -> Tensor:
        pixels = (2 * x - 1).contiguous(memory_format=torch.channels_last)
        posterior = self.autoencoder.encode(pixels).latent_dist
        return torch.cat([posterior.mean, posterior.logvar], 1)  # its log-variance is clamped

    def decode(self, z: Tensor) -> Tensor:
        return self.autoencoder.decode(z.contiguous(memory_format=torch.channels_last)).sample

    @torch.no_grad()
    def _start_near_linear(self) -> None:
        """Initialise so that the group norms start as a fixed gain.

        A group norm divides by the standard deviation of the whole image. That erases contrast, and it makes a network
        that was trained on crops fail on whole images. Two constant channels, large enough to set that deviation by
        themselves, fix both, and the weights are still those of a plain AutoencoderKL.
        """
        for name, module in self.autoencoder.named_modules():
            role = name.rpartition(".")[2]
            if isinstance(module, nn.GroupNorm):
                module.weight.fill_(2 * STEADY_STD)[:2] = 0
            elif role == "conv2":  # each residual block starts as the identity
                module.weight.zero_()
                module.bias.zero_()
            elif role in ("conv_in", "conv1", "conv", "conv_shortcut"):
                module.bias[:2] = torch.tensor([1, -1]) * STEADY_STD * math.sqrt(module.out_channels / 2)
                if role in ("conv", "conv_shortcut"):  # no norm comes before these, so they ignore the constants
                    module.weight[:, :2] = 0

    @classmethod
    def read_pretrained(cls, name: str) -> Pretrained:
        model = read_autoencoder(name)
        settings = {key: value for key, value in model.config.items() if not key.startswith("_")}
        return Pretrained(settings["latent_channels"], settings, model.state_dict(prefix="autoencoder."))

    def freeze_encoder(self) -> None:
        for name, parameter in self.autoencoder.named_parameters():
            parameter.requires_grad_(not name.startswith(("encoder.", "quant_conv.")))


def _new_settings(image: Shape, outputs: int, latents: int, width: int, blocks: int, factor: int) -> dict[str, Any]:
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
