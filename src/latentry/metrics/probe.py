"""A linear probe: how well a linear classifier, fitted on training images, tells held-out images' classes."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from latentry.components.distributions import seeded
from latentry.data.split import Split
from latentry.metrics.sampling import posteriors
from latentry.metrics.softmax_regression import fit_softmax
from latentry.models.embedding import MOST_DIMENSIONS, embedding
from latentry.models.vae import VAE

SEED = 6
FEWEST_IMAGES, MOST_IMAGES, MOST_VALUES = 1000, 5000, 1 << 24
MOST_CLASSES = 100
LONGEST_SIDE, BATCH_VALUES = 64, 1 << 22  # of the pixels that PCA is given
SPARE_COMPONENTS = 16

Features = Callable[[np.ndarray], Iterator[Tensor]]  # of uint8 images, in batches


def probed_classes(labels: np.ndarray) -> np.ndarray:
    """The commonest of the training images' classes, in order. None unless there are two to tell apart."""
    classes, counts = np.unique(labels[labels >= 0], return_counts=True)
    return np.sort(classes[np.argsort(-counts, kind="stable")[: MOST_CLASSES if len(classes) > 1 else 0]])


def can_probe(training_labels: np.ndarray, labels: np.ndarray) -> bool:
    return bool(np.isin(labels, probed_classes(training_labels)).any())


class Probe:
    """Features of more than `dimensions` values are first reduced to that many principal components."""

    def __init__(self, features: Features, train: Split, dimensions: int) -> None:
        images, labels = train["images"], train["labels"]
        self.features, self.classes = features, probed_classes(labels)
        count = max(FEWEST_IMAGES, min(MOST_IMAGES, MOST_VALUES // images[0].size))
        rows = np.random.default_rng(SEED).permutation(np.flatnonzero(np.isin(labels, self.classes)))[:count]
        parts = np.array_split(rows, math.ceil(len(rows) * images[0].size / MOST_VALUES))
        x = torch.cat([batch for some in parts for batch in features(images[some])])
        self.basis = None
        if x.shape[1] > dimensions:
            with seeded(SEED):
                self.basis = torch.pca_lowrank(x, min(dimensions + SPARE_COMPONENTS, *x.shape))[2][:, :dimensions]
        self.linear = fit_softmax(self._reduced(x), torch.from_numpy(np.searchsorted(self.classes, labels[rows])))
        self.training_images, self.dimensions = len(rows), len(self.linear.weights)

    @classmethod
    def of_latents(cls, vae: VAE, train: Split) -> "Probe":
        return cls(partial(_embeddings, vae), train, MOST_DIMENSIONS)

    @classmethod
    def of_pca(cls, components: int, train: Split) -> "Probe":
        return cls(_pixels, train, components)

    def correct(self, split: Split) -> np.ndarray:
        """1 or 0 for each of the uint8 `images` whose class the probe has."""
        images, labels = split["images"], split["labels"]
        predicted = torch.cat([self.linear.predict(self._reduced(x)) for x in self.features(images)])
        return (self.classes[predicted.numpy()] == labels)[np.isin(labels, self.classes)].astype(float)

    def _reduced(self, x: Tensor) -> Tensor:
        return x if self.basis is None else x @ self.basis


@torch.no_grad()
def _embeddings(vae: VAE, images: np.ndarray) -> Iterator[Tensor]:
    for _, q in posteriors(vae, {"images": images}):
        yield embedding(vae, q.centre).to("cpu", copy=True)  # a view would keep a hierarchy's whole latent


def _pixels(images: np.ndarray) -> Iterator[Tensor]:
    """Large images are averaged down, which their first components hardly notice."""
    step, factor = max(1, BATCH_VALUES // images[0].size), math.ceil(max(images.shape[2:]) / LONGEST_SIDE)
    for start in range(0, len(images), step):
        x = torch.tensor(images[start : start + step]) / 255
        yield (F.avg_pool2d(x, factor, ceil_mode=True) if factor > 1 else x).flatten(1)
