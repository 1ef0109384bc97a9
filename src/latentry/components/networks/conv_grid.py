"""Residual convolutions alone, with a latent at each position of a map."""

import math
from collections.abc import Mapping
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from latentry.components.networks.base import Blocks, Network, Width
from latentry.components.networks.patches import PATCH, Stages, conv3x3, patches_of
from latentry.config.schema import Params, Shape
from latentry.errors import UserError


class ConvGrid(Network):
    """The map is `downsample` times smaller a side than the image."""

    spatial = any_size = True

    def __init__(
        self,
        image_shape: Shape,
        encoder_outputs: int,
        decoder_inputs: int,
        output_shape: Shape,
        width: Width = 32,
        blocks: Blocks = 2,
        downsample: Literal[4, 8] = 4,
    ) -> None:
        super().__init__()
        self.factor = downsample
        stages = Stages(width, blocks, int(math.log2(downsample // PATCH)), self.positions_for(image_shape))
        self.encoder = nn.Sequential(*stages.from_patches(image_shape[0]), nn.Conv2d(width, encoder_outputs, 1))
        self.decoder = nn.Sequential(conv3x3(decoder_inputs, width), *stages.to_patches(output_shape[0]))

    @classmethod
    def check_params(cls, params: Params, options: Mapping[str, Any]) -> None:
        crop, factor = params.train.crop_side, options["downsample"]
        if crop and (crop % factor or crop < 2 * factor):
            raise UserError(f"train.crop must be a multiple of model.downsample ({factor}), and at least twice that.")

    def positions_for(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(math.ceil(side / self.factor) for side in shape[1:])

    def encode(self, x: Tensor) -> Tensor:
        return self.encoder(patches_of(x, self.factor))

    def decode(self, z: Tensor) -> Tensor:
        return F.pixel_shuffle(self.decoder(z.contiguous(memory_format=torch.channels_last)), PATCH)

    def start_from(self, output: Tensor) -> None:
        self.decoder[-1].bias.data.copy_(output.mean((1, 2)).repeat_interleave(PATCH**2))  # type: ignore[operator]
