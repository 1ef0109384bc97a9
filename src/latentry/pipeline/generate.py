"""Sample the denoiser, measure its samples' distance to the test images, and write its page."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from latentry import fileio
from latentry.components.dinov2 import Dinov2
from latentry.console import progress
from latentry.data.split import evenly_spaced
from latentry.diffusion.denoiser import LatentDiffusion, load_any
from latentry.diffusion.report import write_diffusion_report
from latentry.diffusion.scores import distances
from latentry.metrics.kernel_distance import MIN_KID_IMAGES
from latentry.metrics.nearest import nearest_images
from latentry.metrics.sample_kid import nearest_ratios
from latentry.project import paths
from latentry.project.device import project_device
from latentry.project.inputs import read_inputs
from latentry.project.ownership import replacing

SHOWN, CHUNK = 64, 128
CLASS_ROWS, CLASS_COLUMNS = 4, 10


def run() -> None:
    params, data = read_inputs()
    device = project_device(params)
    model = load_any(paths.need(paths.DENOISER, "diffusion train")).to(device)
    assert isinstance(model, LatentDiffusion)
    model.sampler.steps, model.sampler.guidance = params.generate.steps, params.generate.guidance
    vae, test, held_out = model.autoencoder, data.split("test")["images"], data.split("validation")["images"]
    count = min(params.generate.images, len(test))
    real = evenly_spaced(held_out, count)
    labels = vae.known_classes.for_images(evenly_spaced(data.split("validation")["labels"], count), data.classes)
    order = np.random.default_rng(0).permutation(len(real))  # so that those shown are not all of the first classes
    real, labels = real[order], labels[order]
    makers: dict[str, Callable[[int, int], Tensor]] = {
        "diffusion": lambda start, size: model.sample(size, params.seed + start),
        "prior": lambda start, size: vae.sample(size, params.seed + start),
        "reconstruction": lambda start, size: vae.reconstruct(
            as_float(real[start : start + size]), labels[start : start + size]
        ),
        "real": lambda start, size: as_float(real[start : start + size]),
    }
    dinov2 = Dinov2().to(device) if params.generate.kid and len(real) >= MIN_KID_IMAGES else None
    shown: dict[str, Tensor] = {}
    sets, most_shown = {}, min(SHOWN, params.generate.images)
    for name, make in makers.items():
        if not dinov2:
            shown[name] = make(0, most_shown).cpu()
            continue
        total, features = count if name == "diffusion" else len(real), []
        if name in ("diffusion", "prior"):
            total = max(total, most_shown)
        for start in progress(f"Sampling: {name}", range(0, total, CHUNK), unit=" batches"):
            images = make(start, min(CHUNK, total - start))
            shown.setdefault(name, images[:SHOWN].cpu())
            features.append(dinov2(images))
        sets[name] = torch.cat(features)
    record = fileio.read_json(paths.need(paths.TRAINING_DENOISER, "diffusion train"))
    metrics: dict[str, Any] = {
        "protocol": {"images": count, "test_images": data.fingerprints["test"]},
        "validation_loss": min(epoch["score"] for epoch in record["curves"]),
    }
    train = data.split("train")["images"]
    metrics |= {key: float(each[0]) for key, each in nearest_ratios(shown["diffusion"], held_out, train).items()}
    some = shown["diffusion"][: SHOWN // 2]
    shown["nearest"] = torch.stack([some, as_float(train[nearest_images(some, train).rows])], 1).flatten(0, 1)
    if dinov2:
        metrics["dinov2"] = distances(sets, dinov2(as_float(evenly_spaced(test, count))))
    if names := model.sample_classes.largest(CLASS_COLUMNS):
        rows = min(CLASS_ROWS, params.generate.images)
        by_class = [model.sample(rows, params.seed, labels=name).cpu() for name in progress("Sampling: classes", names)]
        shown["classes"] = torch.stack(by_class, 1).flatten(0, 1)
        metrics["guidance"] = params.generate.guidance
    with replacing(paths.DIFFUSION) as draft:
        fileio.write_json(draft / "metrics.json", metrics)
        write_diffusion_report(draft, f"{params.model_name}-denoiser", metrics, shown, record["curves"], names)


def as_float(levels: np.ndarray) -> Tensor:
    return torch.from_numpy(np.array(levels)) / 255
