"""evaluate: score the model on each split, and give a verdict."""

import math
from dataclasses import asdict
from typing import Any

import numpy as np
import safetensors.numpy

from latentry import fileio
from latentry.anomaly.scorer import Scorer
from latentry.anomaly.splits import reference_for, strangest
from latentry.config import components
from latentry.config.components import SelectedComponent
from latentry.console import say
from latentry.data.split import subset
from latentry.errors import UserError
from latentry.evaluation.baselines import baselines, is_autoencoder
from latentry.evaluation.probes import add_probes
from latentry.evaluation.protocol import make_protocol
from latentry.evaluation.references import references
from latentry.evaluation.selection import Rule
from latentry.evaluation.splits import HeldOut, bound_metrics, means_and_errors
from latentry.evaluation.verdict import verdict
from latentry.metrics.base import measure
from latentry.metrics.elbo import elbo
from latentry.models.saved import load_vae
from latentry.project import paths
from latentry.project.device import project_device
from latentry.project.inputs import read_inputs
from latentry.record import Record
from latentry.search.winner import seed_noise
from latentry.training.devices import memory_advice

TRAIN_VALUES = 1 << 23  # the training images that are scored, to tell overfitting


def run() -> None:
    params, data = read_inputs()
    vae = load_vae(paths.need(paths.MODEL, "train")).to(project_device(params))
    labels = data.labels_fingerprint() if vae.classes and vae.classes == data.classes else ""
    protocol = make_protocol(params.pixels, str(vae.likelihood.measure), vae.shape, data.fingerprints, labels)
    if protocol != vae.about["protocol"]:
        raise UserError(f"{paths.MODEL} was trained on other images, labels or pixels. Run `dvc repro`.")
    metrics: dict[str, Any] = {
        "protocol": protocol,
        "unordered": data.unordered_fingerprints(),
        "selection": asdict(Rule.of(params, vae.shape)),
        "model": {"weights_sha256": vae.about["weights_sha256"], "latent_units": vae.units},
    }
    metrics |= seed_noise(metrics["selection"]["metric"])
    if extra := components.metrics(params):
        metrics["extra_metrics"] = {one.name: {"higher_is_better": one.cls.higher_is_better} for one in extra}
    train = data.split("train")
    validation, test = (HeldOut(vae, data.split(name), params, train) for name in ("validation", "test"))
    count = min(max(len(validation.images), 32), TRAIN_VALUES // math.prod(vae.shape))
    seen = subset(train, count)
    with memory_advice():
        metrics["train"] = bound_metrics(vae, elbo(vae, seen, params.evaluate.elbo_samples))
        metrics |= {"validation": validation.metrics(), "test": test.metrics() | test.nll_metrics()}
        if params.selection.rule == "nll":
            metrics["validation"] |= validation.nll_metrics(params.selection.nll_samples)
    values = [item for split in ("train", "validation", "test") for item in metrics[split].items()]
    if broken := [name for name, value in values if not math.isfinite(value or 0)]:
        fix = "Fix that metric" if ":" in broken[0] else "Lower train.learning_rate, and train again"
        raise UserError(f"The model's {broken[0]} is not finite. {fix}.")
    crops: dict[str, np.ndarray] = {}
    with memory_advice():
        metrics["baselines"] = baselines(data.images("train"), validation, test)
        if is_autoencoder(validation) or params.evaluate.references:
            beside, crops = references(data.images("train"), validation, test)
            metrics |= {"baselines": metrics["baselines"] | beside, "references": list(beside)}
            metrics["train"] |= means_and_errors(measure(vae, [SelectedComponent.of("metric", "psnr", {})], seen))
        add_probes(metrics, vae, data)
    metrics["verdict"] = verdict(metrics, Record(**fileio.read_json(paths.need(paths.TRAINING, "train"))))

    held = validation.bound
    scores = {"unit_signal": held.unit_signal}
    with memory_advice():
        scorer = Scorer(reference_for(vae, validation.images) if vae.reference is None else vae.reference)
        for split in ("validation", "train"):
            found = strangest(vae, scorer, data.images(split), data.digests(split))
            scores |= {f"{split}_{name}": column for name, column in found.items()}
    scores |= {f"crops-{name}": each for name, each in crops.items()}
    if held.unit_kl is not None:
        scores["unit_kl"] = held.unit_kl
    fileio.write_files({paths.METRICS: fileio.to_json(metrics), paths.SCORES: safetensors.numpy.save(scores)})
    say(f"Verdict: {metrics['verdict']['state']}.")
