"""Other autoencoders beside the model, with the same metrics on the same images: PCA, and `evaluate.references`."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from latentry.console import progress
from latentry.data.split import labels_of
from latentry.evaluation.baselines import Baselines, baseline_pca, smaller, subset_size
from latentry.evaluation.pretrained import PretrainedAutoencoder
from latentry.evaluation.splits import HeldOut, chosen_metrics, means_and_errors
from latentry.evaluation.standings import KINDS
from latentry.metrics.base import measure_batches, sampled_outputs
from latentry.metrics.sampling import stderr
from latentry.models.outputs import Outputs

MOST_IMAGES = 256
CROPS, SMALLEST_CROP, LARGEST_CROP = 4, 32, 64
TAKEN_NAMES = ("images", "model", *KINDS)


class Reconstructed(Outputs):
    """What a metric can ask of an autoencoder that has no posterior or prior of ours."""

    INPUTS = frozenset({"images", "labels", "reconstructions"})

    def __init__(self, images: Tensor, labels: Tensor, reconstructions: Tensor) -> None:
        self.batch, self.reconstructions = {"images": images, "labels": labels}, reconstructions


@torch.no_grad()
def references(train: np.ndarray, validation: HeldOut, test: HeldOut) -> tuple[Baselines, dict[str, np.ndarray]]:
    """Their entries of `baselines`, and uint8 crops: of validation images, and of each one's reconstructions."""
    vae, pca = validation.vae, baseline_pca(train, validation)
    others: dict[str, Callable[[Tensor], Tensor]] = {"pca": lambda x: pca.reconstruct(x.cpu()).to(x.device)}
    found: Baselines = {"pca": {"components": pca.components, "patches": int(np.prod(pca.grid))}}
    for location in validation.params.evaluate.references:
        others[name := _name(location, found)] = pretrained = PretrainedAutoencoder(location).to(vae.device)
        found[name] = {"components": pretrained.latent_values(vae.shape)}

    count = min(subset_size(train[0].size), MOST_IMAGES)
    validation, test = smaller(validation, count), smaller(test, count)
    shown = smaller(validation, CROPS)
    whole = {"images": torch.from_numpy(np.array(shown.images)) / 255}
    whole["model"] = torch.cat([one.reconstructions for one in sampled_outputs(vae, shown.split)])
    for name, reconstruct in others.items():
        found[name] |= _beside(validation, name, reconstruct)
        found[name] |= {f"test_{key}": value for key, value in _beside(test, name, reconstruct).items()}
        whole[name] = torch.cat([reconstruct(x.to(vae.device)) for x in whole["images"].split(1)])
    windows = list(map(most_detailed, whole["images"]))
    crops = {name: torch.stack([x[at] for x, at in zip(each, windows, strict=True)]) for name, each in whole.items()}
    return found, {name: (255 * each).round().byte().contiguous().cpu().numpy() for name, each in crops.items()}


def most_detailed(image: Tensor) -> tuple[slice, slice, slice]:
    """The square of an image (C, H, W) in which neighbouring pixels differ most. No model has a say in it."""
    shorter = min(image.shape[1:])
    side = min(max(shorter // 4, SMALLEST_CROP), LARGEST_CROP, shorter)
    detail = (image.diff(dim=1)[..., 1:].abs() + image.diff(dim=2)[:, 1:].abs()).sum(0, keepdim=True)
    means = F.avg_pool2d(F.avg_pool2d(detail, (side - 1, 1), 1), (1, side - 1), 1)[0]
    top, left = divmod(int(means.argmax()), means.shape[1])
    return slice(None), slice(top, top + side), slice(left, left + side)


def _beside(split: HeldOut, name: str, reconstruct: Callable[[Tensor], Tensor]) -> dict[str, Any]:
    vae, count = split.vae, len(split.images)
    chosen = [one for one in chosen_metrics(vae, split.params) if Reconstructed.INPUTS.issuperset(one.cls.inputs())]

    def batch(rows: slice) -> Reconstructed:
        x = torch.tensor(split.images[rows], device=vae.device) / 255
        return Reconstructed(
            x, torch.tensor(labels_of(split.split)[rows], dtype=torch.long, device=x.device), reconstruct(x)
        )

    with progress(f"Metrics of {name}", total=count, unit=" images") as bar:
        batches = (batch(slice(start, start + vae.batch_size)) for start in range(0, count, vae.batch_size))
        theirs = measure_batches(vae, chosen, batches, count, bar.update)
    ours = {key: split.values[key] for key in theirs}
    return {
        **means_and_errors(theirs),
        **{f"model_{key}": value for key, value in means_and_errors(ours).items()},
        **{f"{key}_difference_stderr": stderr(ours[key] - theirs[key]) for key in theirs},
        "difference_stderr": stderr(ours["psnr"] - theirs["psnr"]),
        "images": count,
    }


def _name(location: str, earlier: Baselines) -> str:
    """Its last part, which can be in the name of a file or of an MLflow metric."""
    name = re.sub(r"[^A-Za-z0-9_]+", "-", Path(location).name.removesuffix(".safetensors"))[:60].strip("-") or "vae"
    while name in (*TAKEN_NAMES, *earlier):
        name += "-2"
    return name
