"""KID between a model's samples and held-out images, in DINOv2's features, and whether the samples are copies."""

from collections.abc import Mapping
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from latentry.components.dinov2 import DINOV2, Dinov2
from latentry.data.split import Split, evenly_spaced
from latentry.metrics.base import Baseline, SplitMetric, Values
from latentry.metrics.description import Description
from latentry.metrics.kernel_distance import MIN_KID_IMAGES, independent_pseudovalues
from latentry.metrics.nearest import nearest_images
from latentry.metrics.pca import PCA
from latentry.models.embedding import MOST_DIMENSIONS
from latentry.models.vae import VAE

SEED = 8
MAX_SAMPLES, MAX_BASELINE_IMAGES, MAX_NEAREST_IMAGES = 500, 200, 200
IMAGES_PER_STEP = 50


def kid_values(ours: Tensor, real: Tensor) -> np.ndarray:
    """Return a value for each real image, given both sets' features. Their mean and standard error are KID's."""
    shares, values = independent_pseudovalues(ours, real)
    # Our images are dealt out to the real ones, so that the error of both sets is in the values' variance.
    dealt = np.bincount(np.arange(len(shares)) % len(values), shares - shares.mean(), len(values))
    return values + shares.mean() + dealt * len(values) / len(shares)


class SampleKid(SplitMetric):
    """Every model is scored on the same noise, so that two of them differ by less than their errors suggest."""

    label, higher_is_better, judges, downloads = "KID of samples", False, "samples", (DINOV2,)
    further_keys: Mapping[str, Description] = {
        "nearest_ratio": Description(
            "Samples' distance to training images, over held-out images' distance", "", None, ".2f", "samples"
        ),
        "nearest_split_ratio": Description(
            "Samples' distance to training images, over their distance to held-out images", "", None, ".2f", "samples"
        ),
    }

    def __init__(self, kid_images: Annotated[int, Field(ge=MIN_KID_IMAGES)] = 1000) -> None:
        super().__init__()
        self.kid_images, self.sample_count, self.dinov2 = kid_images, min(MAX_SAMPLES, kid_images), Dinov2()
        self.samples: Tensor | None = None
        self.simple: dict[str, tuple[Tensor, int]] = {}  # each baseline's features, and its components

    def forward(self, vae: VAE, split: Split, train: Split | None) -> Values:
        if len(split["images"]) < MIN_KID_IMAGES:
            return {}
        if self.samples is None:
            self.samples = vae.sample(self.sample_count, SEED).cpu()
            self.sample_features = self._features(self.samples)
        found = {"sample_kid": kid_values(self.sample_features, self._real(split["images"]))}
        return found if train is None else found | nearest_ratios(self.samples, split["images"], train["images"])

    def baselines(self, vae: VAE, split: Split, train: Split) -> dict[str, Baseline]:
        """Score samples of a Gaussian fitted to PCA, and training images, which no model can beat."""
        images, count = train["images"], min(MAX_BASELINE_IMAGES, self.kid_images)
        if not self.simple and len(images) >= MIN_KID_IMAGES:
            pca = PCA(images, min(vae.units, MOST_DIMENSIONS, len(images) - 1), (1, 1))
            real = images[np.sort(np.random.default_rng(SEED).permutation(len(images))[:count])]
            self.simple = {
                "pca_gaussian": (self._features(pca.sample(count, SEED)), pca.components),
                "real_images": (self._features(torch.tensor(real) / 255), 0),
            }
        return {
            name: Baseline({"sample_kid": kid_values(features, self._real(split["images"]))}, components)
            for name, (features, components) in self.simple.items()
        }

    def against(self, samples: Tensor, images: np.ndarray) -> np.ndarray:
        """Return `kid_values` for samples from anywhere, against uint8 `images`."""
        return kid_values(self._features(samples), self._real(images))

    def _features(self, images: Tensor) -> Tensor:
        found = []
        for some in images.split(IMAGES_PER_STEP):
            found.append(self.dinov2(some))
            self.advance(len(some))
        return torch.cat(found)

    def _real(self, held_out: np.ndarray) -> Tensor:
        return self._features(torch.tensor(evenly_spaced(held_out, self.kid_images)) / 255)


def nearest_ratios(samples: Tensor, held_out: np.ndarray, train: np.ndarray) -> Values:
    """Divide the samples' median distance to the nearest training image by two others, in pixels.

    Copies make both ratios small. Blur alone lowers the first, but brings samples as near to held-out images.
    """
    samples, fresh = samples[:MAX_NEAREST_IMAGES], torch.tensor(evenly_spaced(held_out, MAX_NEAREST_IMAGES)) / 255
    ours, theirs = np.split(nearest_images(torch.cat([samples, fresh]), train).distances, [len(samples)])
    others = {"nearest_ratio": theirs, "nearest_split_ratio": nearest_images(samples, held_out).distances}
    return {key: np.array([np.median(ours) / max(float(np.median(each)), 1e-6)]) for key, each in others.items()}
