"""A network with spatial latents that diffusers loads as an AutoencoderKL. It works on pixels in [-1, 1]."""

import math
from collections.abc import Mapping
from typing import Any, Literal

import torch
from torch import Tensor

from latentry.components.networks.autoencoder_files import diffusers_settings, read_autoencoder
from latentry.components.networks.autoencoder_small import SmallAutoencoder
from latentry.components.networks.base import Blocks, Network, Pretrained, Width
from latentry.components.optional import library
from latentry.config.schema import Params, Shape
from latentry.errors import UserError

NORM_GROUPS, LOG_VARIANCES = 32, (-30, 20)  # as in diffusers


class Autoencoder(Network):
    """An autoencoder that is diffusers' own module if it has `settings`, and else a `SmallAutoencoder`."""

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
        architecture: Literal["small", "stable-diffusion"] = "small",
    ) -> None:
        super().__init__()
        image, ends = image_shape, (image_shape[0], output_shape[0], decoder_inputs)
        levels = range(downsample.bit_length())
        if settings is None and architecture == "stable-diffusion":
            widths, groups = [width * 2 ** min(level, 2) for level in levels], math.gcd(width, NORM_GROUPS)
            settings = diffusers_settings(*ends, widths, blocks, max(image[1:])) | {"norm_num_groups": groups}
        factor = 2 ** (len(settings["block_out_channels"]) - 1) if settings else downsample
        if settings and image[0] != settings["in_channels"]:
            raise UserError(f"This autoencoder takes {settings['in_channels']} channels: set data.channels to that.")
        if image[1] % factor or image[2] % factor:
            raise UserError(
                f"An autoencoder that makes each side {factor}x smaller cannot give back {image[1]} x {image[2]} "
                f"pixels. Set data.size to a multiple of {factor}."
            )
        self.settings, self.factor = settings, factor
        self.autoencoder: Any = (
            library("diffusers").AutoencoderKL.from_config(settings)
            if settings
            else SmallAutoencoder(*ends, [width * (level + 1) for level in levels], blocks)
        )

    @property
    def last_layer(self) -> Tensor:
        return list(self.autoencoder.decoder.parameters())[-2]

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
        moments = (
            self.autoencoder.encode(pixels).latent_dist.parameters
            if self.settings
            else self.autoencoder.encoder(pixels)
        )
        mean, log_variance = moments.chunk(2, 1)
        return torch.cat([mean, log_variance.clamp(*LOG_VARIANCES)], 1)

    def decode(self, z: Tensor) -> Tensor:
        z = z.contiguous(memory_format=torch.channels_last)
        return self.autoencoder.decode(z).sample if self.settings else self.autoencoder.decoder(z)

    @classmethod
    def read_pretrained(cls, name: str) -> Pretrained:
        model = read_autoencoder(name)
        settings = {key: value for key, value in model.config.items() if not key.startswith("_")}
        return Pretrained(settings["latent_channels"], settings, model.state_dict(prefix="autoencoder."))

    def freeze_encoder(self) -> None:
        for name, parameter in self.autoencoder.named_parameters():
            parameter.requires_grad_(not name.startswith(("encoder.", "quant_conv.")))
