"""The diffusion recipe's samples, their distances to the test images, and its page."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from latentry import fileio
from latentry.components.features import RESNET, Features
from latentry.console import progress
from latentry.diffusion.denoiser import Pipeline, load_any
from latentry.diffusion.report import write_diffusion_report
from latentry.diffusion.scores import distances
from latentry.metrics.dinov2 import Dinov2
from latentry.metrics.frechet import frechet_distance
from latentry.metrics.kernel_distance import FEWEST_IMAGES
from latentry.metrics.sampling import evenly_spaced
from latentry.project import paths
from latentry.project.device import project_device
from latentry.project.inputs import read_inputs
from latentry.project.ownership import replacing

SHOWN, CHUNK = 64, 128
CLASS_ROWS, CLASS_COLUMNS = 4, 10


def run() -> None:
    params, data = read_inputs()
    device = project_device(params)
    pipeline = load_any(paths.need(paths.DENOISER, "diffusion train")).to(device)
    assert isinstance(pipeline, Pipeline)
    vae, test, held_out = pipeline.vae, data.images("test"), data.images("validation")
    # A Fréchet distance is biased by the number of images, so every set has the same number.
    count = min(params.generate.images, len(test), len(held_out))
    real = evenly_spaced(held_out, count)
    labels = vae.known_classes.for_images(evenly_spaced(data.labels("validation"), count), data.classes)
    sample = partial(pipeline.sample, steps=params.generate.steps, guidance=params.generate.guidance)
    makers: dict[str, Callable[[int, int], Tensor]] = {
        "diffusion": lambda start, size: sample(size, params.seed + start),
        "prior": lambda start, size: vae.sample(size, params.seed + start),
        "reconstruction": lambda start, size: vae.reconstruct(
            as_float(real[start : start + size]), labels[start : start + size]
        ),
        "real": lambda start, size: as_float(real[start : start + size]),
    }
    features = Features().to(device) if params.generate.frechet and count > 1 else None
    reference = pooled(features, as_float(evenly_spaced(test, count))) if features else None
    dinov2 = Dinov2().to(device) if params.generate.kid and count >= FEWEST_IMAGES else None
    shown: dict[str, Tensor] = {}
    frechet, sets, scored = {}, {}, features or dinov2
    for name, make in makers.items():
        total, found, tokens = count if scored else 0, [], []
        total = max(total, min(SHOWN, params.generate.images) if name in ("diffusion", "prior") else 1)
        for start in progress(f"Sampling: {name}", range(0, total, CHUNK), unit=" batches"):
            images = make(start, min(CHUNK, total - start) if scored else min(SHOWN, params.generate.images))
            shown.setdefault(name, images[:SHOWN].cpu())
            found += [pooled(features, images)] if features else []
            tokens += [dinov2(images)] if dinov2 else []
        if dinov2:
            sets[name] = torch.cat(tokens)
        if reference is not None:
            frechet[name] = frechet_distance(torch.cat(found)[:count], reference)
    record = fileio.read_json(paths.need(paths.TRAINING_DENOISER, "diffusion train"))
    metrics: dict[str, Any] = {
        "protocol": {"features": RESNET.name, "images": count, "test_images": data.fingerprints["test"]},
        "validation_loss": min(epoch["score"] for epoch in record["curves"]),
        "frechet": frechet,
    }
    if dinov2:
        metrics["dinov2"] = distances(sets, dinov2(as_float(evenly_spaced(test, count))))
    if names := pipeline.known_classes.largest(CLASS_COLUMNS):
        rows = min(CLASS_ROWS, params.generate.images)
        by_class = [sample(rows, params.seed, labels=name).cpu() for name in progress("Sampling: classes", names)]
        shown["classes"] = torch.stack(by_class, 1).flatten(0, 1)
        metrics["guidance"] = params.generate.guidance
    with replacing(paths.DIFFUSION) as draft:
        fileio.write_json(draft / "metrics.json", metrics)
        write_diffusion_report(draft, f"{params.model_name}-denoiser", metrics, shown, record["curves"], names)


def as_float(levels: np.ndarray) -> Tensor:
    return torch.from_numpy(np.array(levels)) / 255


@torch.no_grad()
def pooled(features: Features, images: Tensor) -> Tensor:
    """Of the images as they would be saved: rounded to 256 levels."""
    batches = [(some.to(features.mean.device) * 255).round() / 255 for some in images.split(CHUNK)]
    return torch.cat([features.pooled(batch).cpu() for batch in batches])
