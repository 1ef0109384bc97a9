"""The linear probe's entries in metrics.json, beside those of the same probe on PCA."""

from typing import Any

import numpy as np

from latentry.config.schema import PROBE
from latentry.data.prepared import Prepared
from latentry.metrics.probe import Probe, can_probe
from latentry.metrics.sampling import stderr
from latentry.models.vae import VAE

PREFIXES = {"validation": "", "test": "test_"}  # of a baseline's keys


def accuracy_metrics(correct: np.ndarray) -> dict[str, Any]:
    return {PROBE: float(correct.mean()), f"{PROBE}_stderr": stderr(correct), "probe_images": len(correct)}


def add_probes(metrics: dict[str, Any], vae: VAE, data: Prepared) -> None:
    """For each held-out split that has labels. A conditional model is given the class, so it has no probe."""
    train = data.split("train")
    splits = [split for split in PREFIXES if can_probe(train["labels"], data.labels(split))]
    if vae.classes or not splits:
        return
    probe = Probe.of_latents(vae, train)
    pca = Probe.of_pca(probe.dimensions, train)
    metrics["probe"] = {
        "dimensions": probe.dimensions,
        "classes": len(probe.classes),
        "training_images": probe.training_images,
        "validation_labels": data.labels_fingerprint(),
    }
    baseline: dict[str, Any] = {"components": pca.dimensions}
    for split in splits:
        ours, theirs = (one.correct(data.split(split)) for one in (probe, pca))
        metrics[split] |= accuracy_metrics(ours)
        own: dict[str, Any] = {PROBE: float(theirs.mean()), f"model_{PROBE}": float(ours.mean())}
        own |= {"images": len(ours), "difference_stderr": stderr(ours - theirs)}
        baseline |= {PREFIXES[split] + key: value for key, value in own.items()}
    metrics["baselines"]["pca_probe"] = baseline
