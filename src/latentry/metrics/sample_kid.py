"""KID between a model's samples and held-out images, in DINOv2's features."""

import hashlib
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from latentry.components.dinov2 import DINOV2, Dinov2
from latentry.data.split import Split, evenly_spaced
from latentry.metrics.base import SplitMetric
from latentry.metrics.kernel_distance import FEWEST_IMAGES, independent_pseudovalues
from latentry.models.vae import VAE

SEED = 8
ENOUGH_SAMPLES = 400  # beyond these, the error comes mostly from the number of real images
REMEMBERED_SETS = 4

_real_features: dict[bytes, Tensor] = {}


class SampleKid(SplitMetric):
    """Every model is scored on the same noise, so that two of them differ by less than their errors suggest."""

    higher_is_better, downloads, of_samples = False, (DINOV2,), True

    def __init__(self, kid_images: Annotated[int, Field(ge=FEWEST_IMAGES)] = 1000) -> None:
        super().__init__()
        self.kid_images, self.dinov2 = kid_images, Dinov2()

    def forward(self, vae: VAE, split: Split, train: Split) -> dict[str, np.ndarray]:
        if len(images := evenly_spaced(split["images"], self.kid_images)) < FEWEST_IMAGES:
            return {}
        samples = vae.sample(self.sample_count(len(images)), SEED)
        return {"sample_kid": self.against(samples, images)}

    def sample_count(self, images: int) -> int:
        """Return a multiple of the number of real images, so that each can be grouped with as many samples."""
        return images * max(1, round(min(ENOUGH_SAMPLES, self.kid_images) / images))

    def against(self, samples: Tensor, images: np.ndarray) -> np.ndarray:
        """Return a value for each of the uint8 `images`. Their mean is KID, and their standard error is KID's."""
        ours, theirs = independent_pseudovalues(self.dinov2(samples), self._features(images))
        return theirs + ours.reshape(-1, len(images)).mean(0)

    def _features(self, images: np.ndarray) -> Tensor:
        """Compute real images' features once, since every validation of a run meets the same ones."""
        weights = next(self.dinov2.parameters()).numpy(force=True)
        if (key := hashlib.sha256(images.tobytes() + weights.tobytes()).digest()) not in _real_features:
            if len(_real_features) == REMEMBERED_SETS:
                del _real_features[next(iter(_real_features))]
            _real_features[key] = self.dinov2(torch.tensor(images) / 255)
        return _real_features[key]
