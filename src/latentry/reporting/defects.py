"""Gather what the report shows of a model that finds defects."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from latentry.anomaly.maps import usual_range
from latentry.anomaly.scorer import LEVEL, Scorer
from latentry.anomaly.statistics import explain
from latentry.data.prepared import Prepared
from latentry.data.preprocessing import Preprocessing
from latentry.models.vae import VAE
from latentry.reporting.strangest import Card, overlay


def inspection(
    vae: VAE, data: Prepared, scores: Mapping[str, np.ndarray], paths: Mapping[str, list[str]]
) -> dict[str, Any]:
    """Return the values of defects.html. `paths` name the images that `scores` picks from each split."""
    assert vae.reference is not None
    scorer, limits = Scorer(vae.reference), usual_range(vae.reference, vae.shape[1] * vae.shape[2])
    cards, how = {}, Preprocessing.of(vae.shape, vae.about)
    for split, names in paths.items():
        images = data.split(split)["images"][scores[f"{split}_index"]]
        _, maps, rows = explain(vae, images)
        _, anomaly, p_value = scorer(rows)
        cards[split] = [
            Card(name, anomaly[row], p_value[row], *overlay(images[row], maps[row].numpy(force=True), how, limits))
            for row, name in enumerate(names)
        ]
    return {"cards": cards, "level": LEVEL, "caveat": scorer.caveat()}
