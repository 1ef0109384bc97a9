"""The statistics of a project's own images: the reference that a model carries, and the strangest in a split."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional as F

from latentry.anomaly.detection import Kind, by_kind
from latentry.anomaly.scorer import LEVEL, MOST, Scorer, Scores
from latentry.anomaly.statistics import statistics
from latentry.data.prepared import Prepared
from latentry.data.split import Split, evenly_spaced, subset
from latentry.errors import UserError
from latentry.metrics.auroc import defective_in
from latentry.metrics.sampling import posteriors
from latentry.models.vae import VAE

MIN_SCORED_IMAGES, MOST_VALUES = 500, 1 << 24  # these bound the time that either takes
SHOWN = 12
CLUSTERED_IMAGES, MOST_CLUSTERS, ITERATIONS = 4000, 200, 20
USUAL_CLUSTER, SMALLEST_CLUSTER = 10, 5  # images


def learn_normal(vae: VAE, data: Prepared) -> None:
    """Give a trained model what `score` compares images with, and the names of the classes that are normal to it."""
    labels = np.unique(data.split("train")["labels"])
    vae.about = vae.about | {"good_classes": data.good or [data.classes[label] for label in labels if label >= 0]}
    vae.clusters = _clusters(vae, data.split("train"))
    vae.reference = reference_for(vae, data.split("validation"))


def reference_for(vae: VAE, validation: Split) -> np.ndarray:
    return statistics(vae, validation["images"][_some_good(vae, validation)])


def strangest(vae: VAE, scorer: Scorer, split: Split) -> dict[str, np.ndarray]:
    """Return the `index` and `anomaly` of the strangest images that are not defects, and how many were `scored`."""
    anomaly = _scores(vae, scorer, split, chosen := _some_good(vae, split)).anomaly
    top = np.argsort(-anomaly, kind="stable")[:SHOWN]
    return {"index": chosen[top], "anomaly": anomaly[top], "scored": np.array([len(chosen)])}


def detected(vae: VAE, scorer: Scorer, split: Split, classes: Sequence[str]) -> tuple[list[Kind], np.ndarray]:
    """Say how well each kind of defect in a split is found, and pick some defects at even steps of their ranking."""
    if not (defective := defective_in(split)).any():
        return [], np.flatnonzero(defective)
    _, anomaly, p_value = _scores(vae, scorer, split, np.arange(len(defective)))
    ranked = np.flatnonzero(defective)[np.argsort(-anomaly[defective], kind="stable")]
    shown = ranked[np.linspace(0, len(ranked) - 1, min(SHOWN, len(ranked))).round().astype(int)]
    return by_kind(anomaly, p_value < LEVEL, split["labels"], defective, classes), shown


@torch.no_grad()
def _clusters(vae: VAE, train: Split) -> np.ndarray | None:
    """Cluster the directions of a vector model's latents, by spherical k-means.

    Small clusters are dropped, since one could be a few strays, or could give a training image away.
    """
    train = subset(train, CLUSTERED_IMAGES)
    count = min(MOST_CLUSTERS, len(train["images"]) // USUAL_CLUSTER)
    if not count or vae.classes or len(vae.latent_shape) > 1 or not vae.posterior_module.diagonal_gaussian:
        return None
    latents = F.normalize(torch.cat([q.centre.cpu() for _, q in posteriors(vae, train)]))
    centres = latents[torch.randperm(len(latents), generator=torch.Generator().manual_seed(0))[:count]]
    for _ in range(ITERATIONS):
        members = F.one_hot((latents @ centres.T).argmax(1), count).float()
        centres = F.normalize(members.T @ latents)
    return centres[members.sum(0) >= SMALLEST_CLUSTER].numpy()


def _scores(vae: VAE, scorer: Scorer, split: Split, chosen: np.ndarray) -> Scores:
    """Score the `chosen` images. The statistics of those that are in the reference are not computed again."""
    digests = split["digests"][chosen]
    known = np.isin(digests, scorer.reference["digest"])
    rows = np.empty(len(chosen), scorer.reference.dtype)
    rows[known] = scorer.reference[np.searchsorted(scorer.reference["digest"], digests[known])]
    if not known.all():
        rows[~known] = statistics(vae, split["images"][chosen[~known]])
    return scorer(rows)


def _some_good(vae: VAE, split: Split) -> np.ndarray:
    """Return the rows of as many images without a defect as can be scored in a short time."""
    if not len(good := np.flatnonzero(~defective_in(split))):
        raise UserError("Every validation image is a defect, so nothing shows what is normal. Add good ones to it.")
    affordable = max(MIN_SCORED_IMAGES, MOST_VALUES // math.prod(vae.shape) // (1 + len(vae.classes)))
    return evenly_spaced(good, min(MOST, affordable))
