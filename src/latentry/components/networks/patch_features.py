"""A small network for each patch of a frozen ResNet-18's features, which finds defects by what it cannot rebuild.

A network of pixels rebuilds a scratch as faithfully as the rest. These features describe a patch as a whole, and a
decoder that has seen only good patches rebuilds only theirs. PatchCore (Roth et al. 2022) uses the same two stages.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import fuse_conv_bn_eval

from latentry.components.base import in_float32
from latentry.components.colour import as_rgb
from latentry.components.features import RESNET
from latentry.components.networks.base import Network, Width
from latentry.config.components import losses, metrics, sampler_of
from latentry.config.schema import Params
from latentry.errors import UserError

BACKBONE = RESNET._replace(without="choose another recipe than `defects`")
STAGES = (64, 128, 256)  # the channels of ResNet-18's first three, of which the last two give the features
FEATURES, STRIDE = sum(STAGES[1:]), 16
DROPOUT = 0.25  # of the encoder's inputs, so that it cannot learn to pass any patch through


class Block(nn.Module):
    """ResNet's basic block, with its batch norms folded into its convolutions."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.first, self.second = nn.Conv2d(inputs, outputs, 3, stride, 1), nn.Conv2d(outputs, outputs, 3, 1, 1)
        self.skip = nn.Conv2d(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.second(self.first(x).relu_()).add_(self.skip(x)).relu_()


class Backbone(nn.Module):
    """The first three stages of ResNet-18. They are saved with the model, so that loading it needs no download."""

    def __init__(self) -> None:
        super().__init__()
        self.mean, self.std = nn.Buffer(torch.zeros(3, 1, 1)), nn.Buffer(torch.ones(3, 1, 1))
        self.stem = nn.Sequential(nn.Conv2d(3, STAGES[0], 7, 2, 3), nn.MaxPool2d(3, 2, 1), nn.ReLU(True))
        widths = zip((STAGES[0], *STAGES), STAGES, strict=False)
        self.stages = nn.ModuleList(nn.Sequential(Block(before, own), Block(own, own)) for before, own in widths)
        self.requires_grad_(False)

    def load_pretrained(self) -> None:
        source = BACKBONE.load(features_only=True, out_indices=(len(STAGES),))
        layers = (_layers(self, nn.Conv2d), _layers(source, nn.Conv2d), _layers(source, nn.BatchNorm2d))
        for own, conv, norm in zip(*layers, strict=True):
            own.load_state_dict(fuse_conv_bn_eval(conv, norm).state_dict())
        for name in ("mean", "std"):
            self.get_buffer(name).copy_(torch.tensor(source.pretrained_cfg[name]).view(3, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        """Return features (N, FEATURES, rows, columns), of which each stage's have a length of 1."""
        x = ((as_rgb(images) - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
        fine = self.stages[1](self.stages[0](self.stem(x)))
        maps = ((fine, 2), (self.stages[2](fine), 1))
        pooled = [F.avg_pool2d(one, 3, stride, 1, count_include_pad=False).float() for one, stride in maps]
        return torch.cat([one * (one.square().sum(1, keepdim=True) + 1e-12).rsqrt() for one in pooled], 1)


class PatchFeatures(Network):
    """Each patch has a latent of its own. Patch (i, j) is centred on pixel (STRIDE * i, STRIDE * j)."""

    spatial = patchwise = True
    observes, default_likelihood, downloads = "ResNet-18 features", "gaussian", (BACKBONE,)
    binary_pixels = takes_classes = False
    needs = ("likelihood.density", "posterior.diagonal_gaussian")

    def __init__(self, encoder_outputs: int, decoder_inputs: int, width: Width = 384) -> None:
        super().__init__()
        self.backbone = Backbone()
        self.centre, self.scale = nn.Buffer(torch.zeros(FEATURES, 1, 1)), nn.Buffer(torch.ones(FEATURES, 1, 1))
        self.measured = nn.Buffer(torch.tensor(False))
        self.encoder = nn.Sequential(nn.Dropout(DROPOUT), *_mlp(FEATURES, width, encoder_outputs))
        self.decoder = nn.Sequential(*_mlp(decoder_inputs, width, FEATURES))

    @classmethod
    def check_params(cls, params: Params, options: Mapping[str, Any]) -> None:
        drawing = [one for one in losses(params) if {"reconstructions", "decoder", "features"} & set(one.cls.inputs())]
        drawing += [one for one in metrics(params) if one.cls.judges in ("reconstructions", "samples")]
        drawing += [one for one in [sampler_of(params.model)] if one.cls.fitted]
        labels = [one.label for one in drawing] + ["evaluate.references"] * bool(params.evaluate.references)
        if labels:
            raise UserError(f"{labels[0]} needs a model that draws images, and this network does not. Take it out.")

    def positions_for(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(-(-side // STRIDE) for side in shape[1:])

    @torch.no_grad()
    def measure(self, x: Tensor) -> None:
        """Load the pretrained weights, and take the features' mean and each stage's scale. A parent's are kept."""
        if not self.measured:
            self.backbone.load_pretrained()
            features = self.backbone(x)
            self.centre.copy_(features.mean((0, 2, 3))[:, None, None])
            for scale, own in zip(
                self.scale.split(STAGES[1:]), (features - self.centre).split(STAGES[1:], 1), strict=True
            ):
                scale.fill_(own.square().mean().sqrt().clamp(min=1e-4))
            self.measured.fill_(True)

    @torch.no_grad()
    def observe(self, x: Tensor) -> Tensor:
        """Return standardised features, with the longest vectors shortened.

        Without that, a strong but ordinary edge would leave a larger error than a faint defect.
        """
        features = self.backbone(x)
        with in_float32(x):
            features = (features - self.centre) / self.scale
            return features * (2 / (1 + features.square().mean(1, keepdim=True))).sqrt()

    def encode(self, x: Tensor) -> Tensor:
        return self.encoder(x.movedim(1, -1)).movedim(-1, 1)

    def decode(self, z: Tensor) -> Tensor:
        return 2 * self.decoder(z.movedim(1, -1)).movedim(-1, 1).float() - 1  # a density halves its output

    def by_pixel(self, values: Tensor, size: tuple[int, ...]) -> Tensor:
        extended = F.pad(values[:, None], (0, 1, 0, 1), "replicate")
        sides = [STRIDE * side + 1 for side in values.shape[1:]]
        return F.interpolate(extended, sides, mode="bilinear", align_corners=True)[:, 0, : size[0], : size[1]]


def _mlp(inputs: int, width: int, outputs: int) -> list[nn.Module]:
    return [nn.Linear(inputs, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, outputs)]


def _layers(network: nn.Module, kind: type) -> list[Any]:
    return [module for module in network.modules() if isinstance(module, kind)]
