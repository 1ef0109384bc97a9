"""How well a model tells labelled defects from good images, beside nearest neighbours on the same features."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np
import torch
from torch import Tensor

from latentry.data.split import Split, evenly_spaced
from latentry.metrics.base import Baseline, SplitMetric, Values
from latentry.metrics.description import Description
from latentry.metrics.ranking import PixelAuroc, auroc_values
from latentry.models.patches import patch_errors
from latentry.models.vae import VAE

BANK_PATCHES, BANK_IMAGES = 15_000, 200

Errors = Callable[[Tensor], Tensor]  # from what a model observes, to a score for each patch


def defective_in(split: Split) -> np.ndarray:
    return split["defective"] if "defective" in split else np.zeros(len(split["images"]), bool)


class Auroc(SplitMetric):
    """An image scores as its worst patch does."""

    needs: tuple[str, ...] = ("network.patchwise",)
    label, higher_is_better, format, judges = "AUROC over images", True, ".3f", "defects"
    further_keys: Mapping[str, Description] = {"pixel_auroc": Description("AUROC over pixels", "", True, ".3f", judges)}

    passes = 1  # for each image, which a progress bar counts once
    bank: Tensor | None = None

    def forward(self, vae: VAE, split: Split, train: Split | None) -> Values:
        return self.values(vae, split, partial(patch_errors, vae))

    def baselines(self, vae: VAE, split: Split, train: Split) -> dict[str, Baseline]:
        if self.bank is None:
            self.bank = _bank(vae, train["images"])
        return {"nearest_patches": Baseline(self.values(vae, split, partial(_distances, self.bank)))}

    def values(self, vae: VAE, split: Split, errors: Errors) -> Values:
        if (defective := defective_in(split)).all() or not defective.any():
            return {}
        pixels, scores = PixelAuroc(), np.empty(len(defective))
        for rows, found in self.by_batch(vae, split["images"], errors):
            scores[rows] = found.amax((1, 2)).numpy(force=True)
            if "masks" in split:
                masks = split["masks"][rows] > 127
                known = masks.any((1, 2)) | ~defective[rows]
                pixels.add(vae.network.by_pixel(found, vae.shape[1:]).numpy(force=True)[known], masks[known])
        by_pixel = {} if (area := pixels.value) is None else {"pixel_auroc": np.array([area])}
        return {"auroc": auroc_values(scores, defective)} | by_pixel

    def by_batch(self, vae: VAE, images: np.ndarray, errors: Errors) -> Iterator[tuple[slice, Tensor]]:
        for rows, observed in _observed(vae, images):
            self.advance(len(observed) // self.passes)
            yield rows, errors(observed)


def _observed(vae: VAE, images: np.ndarray) -> Iterator[tuple[slice, Tensor]]:
    for start in range(0, len(images), vae.batch_size):
        rows = slice(start, start + vae.batch_size)
        yield rows, vae.observed(torch.tensor(images[rows], device=vae.device) / 255)


def _bank(vae: VAE, images: np.ndarray) -> Tensor:
    """Return the features of some random patches of good images, as (patches, features)."""
    some = _observed(vae, evenly_spaced(images, BANK_IMAGES))
    patches = torch.cat([observed.movedim(1, -1).flatten(0, 2) for _, observed in some])
    return patches[torch.randperm(len(patches))[:BANK_PATCHES]]


def _distances(bank: Tensor, observed: Tensor) -> Tensor:
    """Return each patch's mean squared difference from its nearest neighbour in `bank`."""
    lengths = bank.square().sum(1)
    found = []
    for image in observed.movedim(1, -1):
        patches = image.flatten(0, 1)
        nearest = bank[torch.addmm(lengths, patches, bank.T, alpha=-2).argmin(1)]
        found.append((patches - nearest).square().mean(1).view(image.shape[:2]))
    return torch.stack(found)
