"""evaluate: score the model on each split, and give a verdict."""

import math
from typing import Any

import numpy as np
import safetensors.numpy

from latentry import project
from latentry.console import progress, say
from latentry.data.prepared import Prepared
from latentry.errors import UserError
from latentry.evaluation.bounds import elbo
from latentry.evaluation.figures import bound_figures, latent_figures, nll_figures, spread_over
from latentry.evaluation.protocol import make_protocol
from latentry.evaluation.selection import Rule
from latentry.evaluation.verdict import verdict
from latentry.models.saved import load_vae
from latentry.params.file import read_params
from latentry.training.hardware import memory_advice, pick_device

WORST = 12
TRAIN_VALUES = 1 << 23  # the training images that are scored, to tell overfitting


def run() -> None:
    params, data = read_params(project.PARAMS), Prepared.open()
    vae = load_vae(project.need(project.MODEL, "train")).to(pick_device(params.train.device))
    protocol = make_protocol(params.data.pixels, vae.likelihood.measure, vae.shape, data.fingerprints)
    if protocol != vae.about["protocol"]:
        raise UserError(f"{project.MODEL} was trained on other images or pixels. Run `dvc repro`.")
    metrics: dict[str, Any] = {
        "protocol": protocol,
        "selection": {"kl_budget": Rule.of(params.selection, vae.shape).kl_budget},
        "model": {"weights_sha256": vae.about["weights_sha256"], "latent_units": vae.units},
    }
    splits = {split: data.images(split) for split in ("train", "validation", "test")}
    splits["train"] = spread_over(
        splits["train"], min(max(len(splits["validation"]), 32), TRAIN_VALUES // math.prod(vae.shape))
    )
    bounds = {}
    with memory_advice():
        with progress("ELBO", total=sum(map(len, splits.values())), unit=" images") as bar:
            for split, images in splits.items():
                bounds[split] = elbo(vae, images, params.evaluate.elbo_samples, advance=bar.update)
                metrics[split] = bound_figures(bounds[split], protocol)
                if split != "train":
                    metrics[split] |= latent_figures(vae, images, bounds[split])
        samples = params.evaluate.nll_samples
        with progress(f"NLL, K = {samples}", total=len(splits["test"]), unit=" images") as bar:
            metrics["test"] |= nll_figures(vae, splits["test"], bounds["test"], samples, protocol, bar.update)
    if not all(math.isfinite(value or 0) for split in splits for value in metrics[split].values()):
        raise UserError("The model's figures are not finite. Lower train.learning_rate, and train again.")
    trained = project.read_json(project.need(project.TRAINING, "train"))["params"]
    beta, bound = trained["objective.beta"], trained.get("objective.bound", "elbo")
    metrics["verdict"] = verdict(metrics, beta, bound, vae.likelihood.sequential)

    held = bounds["validation"]
    worst = np.argsort(-held.neg_elbo, kind="stable")[:WORST].copy()
    scores = {"unit_signal": held.unit_signal, "worst": worst, "worst_nats": held.neg_elbo[worst]}
    if held.unit_kl is not None:
        scores["unit_kl"] = held.unit_kl
    project.write_files({project.METRICS: project.to_json(metrics), project.SCORES: safetensors.numpy.save(scores)})
    say(f"Verdict: {metrics['verdict']['state']}.")
