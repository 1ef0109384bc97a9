"""Tell held-out images' classes from their features, by a linear classifier and by the nearest training image."""

import math
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from latentry.components.distributions import seeded
from latentry.data.split import Split
from latentry.metrics.nearest import nearest, pixel_vectors
from latentry.metrics.sampling import posteriors
from latentry.models.embedding import MOST_DIMENSIONS, embedding
from latentry.models.vae import VAE

SEED = 6
# A probe is fitted on as many images as hold FITTED_VALUES, within these bounds.
MIN_FITTED_IMAGES, MAX_FITTED_IMAGES, FITTED_VALUES = 1000, 5000, 1 << 25
MOST_CLASSES = 100
SPARE_COMPONENTS = 16
PENALTIES = (0.1, 0.01, 0.001)  # times half the squared weights, beside the mean cross-entropy

Features = Callable[[np.ndarray], Iterator[Tensor]]  # of uint8 images, in batches


def probed_classes(labels: np.ndarray) -> np.ndarray:
    """Return the commonest of the training images' classes, in order, or none unless there are two to tell apart."""
    classes, counts = np.unique(labels[labels >= 0], return_counts=True)
    return np.sort(classes[np.argsort(-counts, kind="stable")[: MOST_CLASSES if len(classes) > 1 else 0]])


def can_probe(training_labels: np.ndarray, labels: np.ndarray) -> bool:
    return bool(np.isin(labels, probed_classes(training_labels)).any())


class Probe:
    """Two classifiers on features, which are first reduced by PCA if they have more than `dimensions` values."""

    def __init__(self, features: Features, train: Split, dimensions: int) -> None:
        images, labels = train["images"], train["labels"]
        self.features, self.classes = features, probed_classes(labels)
        count = max(MIN_FITTED_IMAGES, min(MAX_FITTED_IMAGES, FITTED_VALUES // images[0].size))
        rows = np.random.default_rng(SEED).permutation(np.flatnonzero(np.isin(labels, self.classes)))
        firsts = np.unique(labels[rows], return_index=True)[1]
        rows = np.concatenate([rows[firsts], np.delete(rows, firsts)])[:count]
        parts = np.array_split(rows, math.ceil(len(rows) * images[0].size / FITTED_VALUES))
        x = torch.cat([batch for some in parts for batch in features(images[some])])
        self.basis = None
        if x.shape[1] > dimensions:
            with seeded(SEED):
                self.basis = torch.pca_lowrank(x, min(dimensions + SPARE_COMPONENTS, *x.shape))[2][:, :dimensions]
        self.points, self.labels = self._reduced(x), labels[rows]
        self.classifier = fit_classifier(self.points.double().numpy(), self.labels)
        self.dimensions = self.points.shape[1]

    @classmethod
    def of_latents(cls, vae: VAE, train: Split) -> "Probe":
        return cls(partial(_embeddings, vae), train, MOST_DIMENSIONS)

    @classmethod
    def of_pca(cls, components: int, train: Split) -> "Probe":
        return cls(pixel_vectors, train, components)

    def facts(self) -> dict[str, int]:
        return {"dimensions": self.dimensions, "classes": len(self.classes), "training_images": len(self.points)}

    def correct(self, split: Split) -> tuple[np.ndarray, np.ndarray]:
        """Return 1 or 0 for each image of a known class: by the linear classifier, and by its nearest neighbour."""
        x, labels = torch.cat([self._reduced(batch) for batch in self.features(split["images"])]), split["labels"]
        linear, neighbour = self.classifier.predict(x.double().numpy()), self.labels[nearest(x, [self.points]).rows]
        known = np.isin(labels, self.classes)
        return (linear == labels)[known].astype(float), (neighbour == labels)[known].astype(float)

    def _reduced(self, x: Tensor) -> Tensor:
        return x if self.basis is None else x @ self.basis


def fit_classifier(x: np.ndarray, labels: np.ndarray) -> Any:
    """Fit a logistic regression that tunes itself on a fifth of its rows, of which the first are one of each class.

    A VAE's units gain from a scale each, and principal components from a shared one. Both are tried, to favour neither.
    """
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer

    mean, variance = x.mean(0), x.var(0)
    shared = max(math.sqrt(variance.mean()), 1e-12)
    each = np.sqrt(variance).clip(1e-3 * shared)  # a smaller scale is rounding error, which must not be magnified
    scaler = FunctionTransformer(lambda rows, scale: (rows - mean) / scale)
    grid = {
        "functiontransformer__kw_args": [{"scale": each}, {"scale": shared}],
        "logisticregression__C": [1 / (penalty * len(x)) for penalty in PENALTIES],
    }
    rows, classes = np.arange(len(x)), np.unique(labels)
    held = rows[len(classes) :: 5]
    folds = [(np.delete(rows, held), held if len(held) else rows)]

    def score(model: Any, rows: np.ndarray, wanted: np.ndarray) -> float:
        return np.log(model.predict_proba(rows)[wanted[:, None] == classes] + 1e-12).mean()

    # On products this small, the threads of NumPy and of SciPy fight for the cores, and take ten times as long.
    with warnings.catch_warnings(), threadpool_limits(1, "blas"):
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        search = GridSearchCV(make_pipeline(scaler, LogisticRegression(tol=1e-3)), grid, scoring=score, cv=folds)
        return search.fit(x, labels)


@torch.no_grad()
def _embeddings(vae: VAE, images: np.ndarray) -> Iterator[Tensor]:
    for _, q in posteriors(vae, {"images": images}):
        yield embedding(vae, q.centre).to("cpu", copy=True)  # a view would keep a hierarchy's whole latent
