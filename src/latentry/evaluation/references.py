"""Score other autoencoders by the model's metrics, on the same images: PCA, and `evaluate.references`."""

import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from latentry.config.components import SelectedComponent
from latentry.console import progress
from latentry.data.split import evenly_spaced, labels_of
from latentry.evaluation.baselines import Baselines, baseline_pca, beside, subset_size
from latentry.evaluation.comparisons import BASELINE_LABELS
from latentry.evaluation.cost import parameters, seconds
from latentry.evaluation.pretrained import PretrainedAutoencoder, read_reference
from latentry.evaluation.splits import HeldOut
from latentry.metrics.base import SetMetric, Values, measure_batches, sampled_outputs
from latentry.metrics.sampling import batches_of
from latentry.models.outputs import Outputs

MAX_REFERENCE_IMAGES = 64  # of a split. Differences on the same images have small errors
CROPS, SMALLEST_CROP, LARGEST_CROP = 4, 32, 64
TAKEN_NAMES = ("images", "model", *BASELINE_LABELS)


class Reconstructed(Outputs):
    """What a metric can ask of an autoencoder that has no posterior or prior of ours."""

    INPUTS = frozenset({"images", "labels", "reconstructions"})

    def __init__(self, images: Tensor, labels: Tensor, reconstructions: Tensor) -> None:
        self.batch, self.reconstructions = {"images": images, "labels": labels}, reconstructions


@torch.no_grad()
def references(train: np.ndarray, validation: HeldOut, test: HeldOut) -> tuple[Baselines, dict[str, np.ndarray]]:
    """Return the references' entries of `baselines`, and uint8 crops of validation images and reconstructions."""
    vae, pca = validation.vae, baseline_pca(train, validation)
    others: dict[str, Callable[[Tensor], Tensor]] = {"pca": lambda x: pca.reconstruct(x.cpu()).to(x.device)}
    found: Baselines = {"pca": {"components": pca.components, "patches": int(np.prod(pca.grid))}}
    for location in validation.params.evaluate.references:
        if (autoencoder := read_reference(location)) is not None:
            name = _name(location, found)
            others[name] = pretrained = PretrainedAutoencoder(autoencoder).to(vae.device)
            found[name] = {"components": pretrained.latent_values(vae.shape)}
            found[name] |= _costs(validation, pretrained)

    count = min(subset_size(train[0].size), MAX_REFERENCE_IMAGES)
    for split, whole_split in {"validation": validation, "test": test}.items():
        held_out = whole_split.subset(count)
        chosen = [one for one in held_out.chosen.values() if _takes_reconstructions(one)]
        ours = whole_split.values if held_out is whole_split else _of_subset(whole_split, chosen, count)
        for name, reconstruct in others.items():
            theirs = _measure(held_out, chosen, name, reconstruct)
            found[name] |= beside({"psnr": theirs["psnr"]} | theirs, ours, split)
    shown = validation.subset(CROPS)
    whole = {"images": torch.from_numpy(np.array(shown.images)) / 255}
    whole["model"] = torch.cat([one.reconstructions for one in sampled_outputs(vae, shown.split)])
    for name, reconstruct in others.items():
        whole[name] = torch.cat([reconstruct(x.to(vae.device)) for x in whole["images"].split(1)])
    windows = list(map(most_detailed, whole["images"]))
    crops = {name: torch.stack([x[at] for x, at in zip(each, windows, strict=True)]) for name, each in whole.items()}
    return found, {name: (255 * each).round().byte().contiguous().cpu().numpy() for name, each in crops.items()}


def most_detailed(image: Tensor) -> tuple[slice, slice, slice]:
    """Return the square of an image (C, H, W) in which neighbouring pixels differ most. No model has a say in it."""
    shorter = min(image.shape[1:])
    side = min(max(shorter // 4, SMALLEST_CROP), LARGEST_CROP, shorter)
    detail = (image.diff(dim=1)[..., 1:].abs() + image.diff(dim=2)[:, 1:].abs()).sum(0, keepdim=True)
    means = F.avg_pool2d(F.avg_pool2d(detail, (side - 1, 1), 1), (1, side - 1), 1)[0]
    top, left = divmod(int(means.argmax()), means.shape[1])
    return slice(None), slice(top, top + side), slice(left, left + side)


def _takes_reconstructions(metric: SelectedComponent) -> bool:
    return Reconstructed.INPUTS.issuperset(metric.cls.inputs())


def _of_subset(split: HeldOut, chosen: list[SelectedComponent], count: int) -> Values:
    """Return the model's values for `count` images of a split. A metric without one for each is measured again."""
    again = [one for one in chosen if issubclass(one.cls, SetMetric) or one.cls.most_images < len(split.images)]
    found = {one.name: evenly_spaced(split.values[one.name], count) for one in chosen if one not in again}
    return found | measure_batches(split.vae, again, sampled_outputs(split.vae, split.subset(count).split), count)


def _costs(split: HeldOut, pretrained: PretrainedAutoencoder) -> dict[str, float]:
    """Return the size of both autoencoders, and the time that each takes to reconstruct one image."""
    vae, batch = split.vae, next(batches_of(split.vae, split.split, 1))
    x, labels = batch["images"], batch["labels"] if vae.classes else None
    ours, theirs = seconds(lambda: vae.reconstruct(x, labels), lambda: pretrained(x))
    sizes = {"parameters": parameters(pretrained), "model_parameters": parameters(vae.network)}
    return sizes | {"seconds": theirs, "model_seconds": ours}


def _measure(
    split: HeldOut, chosen: list[SelectedComponent], name: str, reconstruct: Callable[[Tensor], Tensor]
) -> Values:
    vae, count = split.vae, len(split.images)

    def batch(rows: slice) -> Reconstructed:
        x = torch.tensor(split.images[rows], device=vae.device) / 255
        return Reconstructed(
            x, torch.tensor(labels_of(split.split)[rows], dtype=torch.long, device=x.device), reconstruct(x)
        )

    with progress(f"Metrics of {name}", total=count, unit=" images") as bar:
        batches = (batch(slice(start, start + vae.batch_size)) for start in range(0, count, vae.batch_size))
        return measure_batches(vae, chosen, batches, count, bar.update)


def _name(location: str, earlier: Baselines) -> str:
    """Name a reference by the last part of its location, in characters that a file's name can have."""
    name = re.sub(r"[^A-Za-z0-9_]+", "-", Path(location).name.removesuffix(".safetensors"))[:60].strip("-") or "vae"
    while name in (*TAKEN_NAMES, *earlier):
        name += "-2"
    return name
