"""evaluate: score the model on each split, and give a verdict."""

import math
from dataclasses import asdict
from typing import Any

import numpy as np
import safetensors.numpy

from latentry import fileio
from latentry.anomaly.scorer import Scorer
from latentry.anomaly.splits import detected, reference_for, strangest
from latentry.config import components
from latentry.config.components import rule_metric
from latentry.config.schema import PROBE
from latentry.console import say
from latentry.data.prepared import Prepared
from latentry.data.split import Split, subset
from latentry.errors import UserError
from latentry.evaluation.baselines import baselines, is_autoencoder
from latentry.evaluation.defects import defects_verdict
from latentry.evaluation.gate import group_means
from latentry.evaluation.protocol import make_protocol
from latentry.evaluation.recommendation import recommendations
from latentry.evaluation.references import references
from latentry.evaluation.rule_metric import require_rule_values
from latentry.evaluation.selection import Rule
from latentry.evaluation.splits import HeldOut, bound_metrics, means_and_errors
from latentry.evaluation.verdict import verdict
from latentry.metrics.base import measure
from latentry.metrics.elbo import elbo
from latentry.models.saved import load_vae
from latentry.project import paths
from latentry.project.device import project_device
from latentry.project.inputs import read_inputs
from latentry.project.provenance import made_by
from latentry.record import Record
from latentry.search.winner import seed_noise
from latentry.training.devices import memory_advice

TRAIN_VALUES = 1 << 23  # the training images that are scored, to tell overfitting


def run() -> None:
    params, data = read_inputs()
    vae = load_vae(paths.need(paths.MODEL, "train")).to(project_device(params))
    train = data.split("train")
    validation = HeldOut(vae, data.split("validation"), params, train, selects=True)
    test = HeldOut(vae, data.split("test"), params, train, built=validation.built)
    metrics = _header(test, data)
    seen = subset(train, min(max(len(validation.images), 32), TRAIN_VALUES // math.prod(vae.shape)))
    crops: dict[str, np.ndarray] = {}
    with memory_advice():
        metrics["train"] = _finite(bound_metrics(vae, elbo(vae, seen, params.evaluate.elbo_samples)))
        metrics |= {"validation": _finite(validation.metrics()), "test": _finite(test.metrics())}
        if rule := rule_metric(params):  # the means are for the gate's paired error
            values = require_rule_values(rule, validation.values, validation.split)
            metrics["group_means"] = {rule.name: group_means(values[rule.name])}
        metrics["baselines"] = baselines(train["images"], validation, test)
        if is_autoencoder(validation) or params.evaluate.references:
            beside, crops = references(train["images"], validation, test)
            metrics |= {"baselines": metrics["baselines"] | beside, "references": list(beside)}
            metrics["recommendations"] = recommendations(metrics)
            metrics["train"] |= means_and_errors(measure(vae, test.chosen["psnr"], seen))
        scorer = Scorer(reference_for(vae, validation.split) if vae.reference is None else vae.reference)
        scores = _scores(validation, train, scorer) | {f"crops-{name}": each for name, each in crops.items()}
        if vae.network.patchwise:
            metrics["defects"] = {"reference_images": scorer.count}
            for name, held_out in {"validation": validation, "test": test}.items():
                kinds, shown = detected(vae, scorer, held_out.split, data.classes)
                metrics["defects"][name] = [kind._asdict() for kind in kinds]
            scores |= {"test_index": shown} if len(shown) else {}
    if PROBE in validation.built and (probe := validation.built[PROBE].probe):
        metrics["probe"] = probe.facts() | {"validation_labels": data.labels_fingerprint()}
    judge = defects_verdict if vae.network.patchwise else verdict
    metrics["verdict"] = judge(metrics, Record(**fileio.read_json(paths.need(paths.TRAINING, "train"))))
    fileio.write_files({paths.METRICS: fileio.to_json(metrics), paths.SCORES: safetensors.numpy.save(scores)})
    say(f"Verdict: {metrics['verdict']['state']}.")


def _header(test: HeldOut, data: Prepared) -> dict[str, Any]:
    """Return the keys of metrics.json that say what is scored, and how."""
    vae, params = test.vae, test.params
    labels = data.labels_fingerprint() if vae.classes and vae.classes == data.classes else ""
    protocol = make_protocol(params.pixels, str(vae.likelihood.measure), vae.shape, data.fingerprints, labels)
    if protocol != vae.about["protocol"]:
        raise UserError(f"{paths.MODEL} was trained on other images, labels or pixels. Run `dvc repro`.")
    described = [pair for name, one in test.chosen.items() for pair in one.cls.descriptions(name).items()]
    header: dict[str, Any] = {
        "protocol": protocol,
        "unordered": data.unordered_fingerprints(),
        "made_by": made_by(params, data),
        "selection": asdict(Rule.of(params, vae.shape)),
        "model": {"weights_sha256": vae.about["weights_sha256"], "latent_units": vae.units},
        "descriptions": {key: asdict(description) for key, description in described},
    }
    if vae.sampler is not None:
        header["model"]["sampler"] = vae.about["model"]["sampler"]
    if extra := components.metrics(params):
        header["extra_metrics"] = {one.name: {"higher_is_better": one.cls.higher_is_better} for one in extra}
    return header | seed_noise(header["selection"]["metric"])


def _finite(values: dict[str, Any]) -> dict[str, Any]:
    if broken := [name for name, value in values.items() if not math.isfinite(value or 0)]:
        fix = "Fix that metric" if ":" in broken[0] else "Lower train.learning_rate, and train again"
        raise UserError(f"The model's {broken[0]} is not finite. {fix}.")
    return values


def _scores(validation: HeldOut, train: Split, scorer: Scorer) -> dict[str, np.ndarray]:
    """Return the arrays that the report draws: each unit's use, each image's cost, and the strangest images."""
    vae, bound = validation.vae, validation.bound
    scores = {"unit_signal": bound.unit_signal, "neg_elbo": bound.neg_elbo}
    if bound.unit_kl is not None:
        scores["unit_kl"] = bound.unit_kl
    for name, split in {"validation": validation.split, "train": train}.items():
        scores |= {f"{name}_{key}": column for key, column in strangest(vae, scorer, split).items()}
    return scores
