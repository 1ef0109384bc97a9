"""KID between crops of images and the same crops of their reconstructions, and their Fréchet distance."""

import math
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from latentry.config.schema import Shape
from latentry.metrics.base import SetMetric
from latentry.metrics.dinov2 import CROP, DINOV2, Dinov2, random_crops
from latentry.metrics.frechet import FEWEST_FOR_FRECHET, frechet_distance
from latentry.metrics.kernel_distance import FEWEST_IMAGES, paired_pseudovalues
from latentry.metrics.sampling import evenly_spaced

SEED = 6
ENOUGH_CROPS = 500


class Kid(SetMetric):
    higher_is_better, downloads = False, (DINOV2,)

    def __init__(
        self, image_shape: Shape, image_count: int, kid_images: Annotated[int, Field(ge=FEWEST_IMAGES)] = 1000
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

    def results(self) -> dict[str, np.ndarray]:
        real, made = torch.cat(self.features).unbind(2)
        found = {"kid": paired_pseudovalues(real, made)} if len(real) >= FEWEST_IMAGES else {}
        if len(real) >= FEWEST_FOR_FRECHET:
            found["frechet_dinov2"] = np.array([frechet_distance(real.flatten(0, 1), made.flatten(0, 1))])
        return found
