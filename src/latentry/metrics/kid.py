"""KID between crops of images and the same crops of their reconstructions, and their Fréchet distance."""

import math
from collections.abc import Mapping
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from latentry.components.dinov2 import DINOV2, Dinov2
from latentry.config.schema import Shape
from latentry.data.split import evenly_spaced
from latentry.metrics.base import SetMetric, Values
from latentry.metrics.description import Description
from latentry.metrics.frechet import FEWEST_FOR_FRECHET, frechet_distance
from latentry.metrics.kernel_distance import MIN_KID_IMAGES, paired_pseudovalues

SEED = 6
CROP, ENOUGH_CROPS = 64, 500


def random_crops(images: Tensor, count: int, rng: np.random.Generator) -> Tensor:
    """Return (N, count, C, side, side): squares of CROP pixels, or of the shorter side, at the images' resolution."""
    height, width = images.shape[-2:]
    side = min(CROP, height, width)
    corners = (rng.random((len(images), count, 2)) * [height - side + 1, width - side + 1]).astype(int)
    crops = [x[..., i : i + side, j : j + side] for x, own in zip(images, corners, strict=True) for i, j in own]
    return torch.stack(crops).unflatten(0, (len(images), count))


class Kid(SetMetric):
    label, higher_is_better, downloads = "KID", False, (DINOV2,)
    further_keys: Mapping[str, Description] = {
        "frechet_dinov2": Description("Fréchet distance", "", False, "", "reconstructions")
    }

    def __init__(
        self, image_shape: Shape, image_count: int, kid_images: Annotated[int, Field(ge=MIN_KID_IMAGES)] = 1000
    ) -> None:
        super().__init__()
        self.waiting = np.isin(np.arange(image_count), evenly_spaced(np.arange(image_count), kid_images))
        side = min(CROP, *image_shape[1:])
        to_cover = math.ceil(image_shape[1] / side) * math.ceil(image_shape[2] / side)
        self.crops = min(to_cover, math.ceil(ENOUGH_CROPS / min(image_count, kid_images)))
        self.rng, self.dinov2, self.features = np.random.default_rng(SEED), Dinov2(), list[Tensor]()

    def forward(self, images: Tensor, reconstructions: Tensor) -> None:
        taken, self.waiting = np.split(self.waiting, [len(images)])
        if taken.any():
            pairs = torch.stack([images, reconstructions], 1)[torch.from_numpy(taken)]
            self.features.append(self.dinov2(random_crops(pairs, self.crops, self.rng)))

    def results(self) -> Values:
        real, made = torch.cat(self.features).unbind(2)
        found = {"kid": paired_pseudovalues(real, made)} if len(real) >= MIN_KID_IMAGES else {}
        if len(real) >= FEWEST_FOR_FRECHET:
            found["frechet_dinov2"] = np.array([frechet_distance(real.flatten(0, 1), made.flatten(0, 1))])
        return found
