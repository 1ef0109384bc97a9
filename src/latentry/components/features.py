"""Features of ImageNet classifiers, for perceptual distances."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from latentry.components.base import Component
from latentry.components.colour import as_rgb
from latentry.components.hub import HubNetwork
from latentry.components.optional import library
from latentry.config.schema import Params
from latentry.errors import UserError

RESNET = HubNetwork("timm/resnet18.a1_in1k", 47, "take the terms on its features out of objective.losses")
VGG = HubNetwork("timm/vgg16.tv_in1k", 553, "take lpips out of objective.losses, evaluate.metrics and selection.rule")
LPIPS_HEADS = "functional/image/lpips_models/vgg.pth"  # in torchmetrics
LPIPS_SIDE = 16  # VGG-16 halves an image four times


class Features(nn.Module):
    def __init__(self, network: HubNetwork = RESNET, depth: int = 5) -> None:
        super().__init__()
        self.network = network.load(features_only=True, out_indices=tuple(range(depth)))
        self.mean, self.std = (
            nn.Buffer(torch.tensor(self.network.pretrained_cfg[key]).view(3, 1, 1)) for key in ("mean", "std")
        )
        self.eval().requires_grad_(False).to(memory_format=torch.channels_last)

    def forward(self, x: Tensor) -> list[Tensor]:
        """Return maps at each depth, for images in [0, 1]."""
        return self.network((as_rgb(x) - self.mean) / self.std)


class LpipsDistance(Component):
    """The LPIPS distance (Zhang et al. 2018), version 0.1: VGG-16 with the published linear heads."""

    binary_pixels, downloads = False, (VGG,)

    def __init__(self, depth: int) -> None:
        """Build the distance over the first `depth` of VGG's five blocks."""
        super().__init__()
        heads = torch.load(Path(library("torchmetrics").__path__[0], LPIPS_HEADS), "cpu", weights_only=True)
        self.heads = nn.ParameterList(heads[f"lin{block}.model.1.weight"] for block in range(depth)).requires_grad_(
            False
        )
        self.features = Features(VGG, depth)

    @classmethod
    def check_params(cls, params: Params, options: Mapping[str, Any]) -> None:
        super().check_params(params, options)
        _require_side(min(*(params.data.sides or [LPIPS_SIDE]), params.train.crop_side or LPIPS_SIDE))

    def forward(self, images: Tensor, reconstructions: Tensor) -> Tensor:
        _require_side(min(images.shape[2:]))
        maps = zip(self.heads, self.features(reconstructions), self.features(images), strict=True)
        gaps = [head.flatten() * (_unit_vectors(a) - _unit_vectors(b)).square().mean(1) for head, a, b in maps]
        return torch.cat(gaps, 1).sum(1)


def _unit_vectors(maps: Tensor) -> Tensor:
    """Return (batch, positions, channels). In that order, the gradient stays channels-last as the maps are."""
    vectors = maps.movedim(1, -1).flatten(1, 2).float()
    return vectors * (vectors * vectors).sum(2, keepdim=True).clamp(min=1e-20).rsqrt()


def _require_side(side: int) -> None:
    if side < LPIPS_SIDE:
        raise UserError(f"lpips needs {LPIPS_SIDE} pixels a side, not {side}. Raise data.size or train.crop.")
