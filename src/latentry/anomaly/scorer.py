"""Turn an image's statistics into its anomaly score and p-value, given those of normal images that were held out.

The score is a Mahalanobis distance. The p-value is its rank among the reference images' own scores, each of which comes
from a fit that left that image out.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from latentry.anomaly.statistics import NOVELTY, WORST_PATCH, as_matrix, names_of
from latentry.errors import UserError

LEVEL = 0.05
ENOUGH_BELOW, MOST = 10, 10_000  # reference images: below a level, for it to be near its rate, and to keep
DEGREES_OF_FREEDOM, ITERATIONS = 5, 8
RIDGE = 0.3  # times statistics per image, since few images cannot fix their correlations
LEAST_STD = 1e-3  # or rounding errors in a constant statistic would decide the score
# These quantiles of the reference's novelties score as those of its distances do.
NOVELTY_QUANTILES, DISTANCE_QUANTILES = (0.5, 0.9), (0.85, 0.95)
FEWEST_FOLDS, ROWS_IN_ALL_FITS = 10, 4000


class Fit(NamedTuple):
    """A multivariate Student's t. Unlike a Gaussian, it is not stretched by a few strays among the reference images."""

    centre: np.ndarray
    precision: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> "Fit":
        (count, size), weights = values.shape, np.ones(len(values))
        for _ in range(ITERATIONS):
            centred = values - (centre := np.average(values, 0, weights))
            scatter = (centred.T * weights) @ centred / weights.sum()
            scatter += np.diag(scatter.diagonal() * RIDGE * size / count + LEAST_STD**2)
            fit = cls(centre, np.linalg.inv(scatter))
            weights = 1 / (DEGREES_OF_FREEDOM + fit.distances(values) ** 2)
        return fit

    def distances(self, values: np.ndarray) -> np.ndarray:
        centred = values - self.centre
        return np.sqrt((centred @ self.precision * centred).sum(1).clip(0))


class FitOrNovelty(NamedTuple):
    """The larger of the distance and the novelty, which is the last statistic.

    A new class costs what the others do, so among all the statistics its novelty would be lost.
    """

    fit: Fit
    slope: float  # with `offset`, this puts the novelty on the scale of the distances
    offset: float

    @classmethod
    def of(cls, values: np.ndarray) -> "FitOrNovelty":
        fit = Fit.of(values[:, :-1])
        low, high = np.quantile(values[:, -1], NOVELTY_QUANTILES)
        near, far = np.quantile(fit.distances(values[:, :-1]), DISTANCE_QUANTILES)
        slope = (far - near) / max(high - low, LEAST_STD)
        return cls(fit, slope, near - slope * low)

    def distances(self, values: np.ndarray) -> np.ndarray:
        return np.maximum(self.fit.distances(values[:, :-1]), self.slope * values[:, -1] + self.offset)


class WorstPatch:
    """A `patchwise` model's one statistic is its score as it stands, since no image is strange for a small error."""

    @classmethod
    def of(cls, values: np.ndarray) -> "WorstPatch":
        return cls()

    def distances(self, values: np.ndarray) -> np.ndarray:
        return np.sinh(values[:, 0])


class Scores(NamedTuple):
    neg_elbo: np.ndarray
    anomaly: np.ndarray
    p_value: np.ndarray


class Scorer:
    def __init__(self, reference: np.ndarray) -> None:
        """Fit to `reference`, which has rows of `statistics`. Neither their order nor copies among them matter."""
        self.reference = reference[np.unique(reference["digest"], return_index=True)[1]]
        values, self.count = as_matrix(self.reference), len(self.reference)
        kind: Any = {WORST_PATCH: WorstPatch, NOVELTY: FitOrNovelty}.get(names_of(reference)[-1], Fit)
        self.fit, self.left_out = kind.of(values), np.zeros(self.count)
        folds = np.arange(self.count) % max(FEWEST_FOLDS, ROWS_IN_ALL_FITS // self.count)
        for fold in np.unique(folds) if self.count > 1 else ():
            self.left_out[folds == fold] = kind.of(values[folds != fold]).distances(values[folds == fold])
        self.ranked = np.sort(self.left_out)

    def __call__(self, rows: np.ndarray) -> Scores:
        """Score rows of `statistics`. A reference image gets the score from the fit that left it out."""
        if rows.dtype != self.reference.dtype:
            raise UserError("This model's reference has other statistics than it gives now. Give reference images.")
        nearest = np.searchsorted(self.reference["digest"], rows["digest"]).clip(max=self.count - 1)
        known = self.reference["digest"][nearest] == rows["digest"]
        anomaly = np.where(known, self.left_out[nearest], self.fit.distances(as_matrix(rows)))
        as_strange = self.count - np.searchsorted(self.ranked, anomaly)
        return Scores(rows["neg_elbo"].astype(np.float64), anomaly, (as_strange + ~known) / (self.count + ~known))

    def false_alarms(self, level: float) -> float:
        """Return the share of new normal images whose p-value is below `level`, on average."""
        return (math.ceil(level * (self.count + 1)) - 1) / (self.count + 1)

    def caveat(self, level: float = LEVEL) -> str:
        """Say what follows from having too few reference images, or nothing if there are enough."""
        if self.count >= (enough := math.ceil(ENOUGH_BELOW / level)):
            return ""
        effect = f"no p_value can be below {level:g}"
        if below := round(self.false_alarms(level) * (self.count + 1)):
            low, high = np.quantile(np.random.default_rng(0).beta(below, self.count + 1 - below, 100_000), [0.05, 0.95])
            effect = f"p_value < {level:g} may flag anywhere from {low:.0%} to {high:.0%} of normal images"
        return (
            f"Too few reference images ({self.count}): {effect}. Give {enough:,} or more held-out images as reference."
        )
