"""What a sceptic would try before a VAE, scored beside the model on the same held-out images."""

import io
import math
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from latentry.config.components import SelectedComponent
from latentry.data.split import subset
from latentry.evaluation.selection import Rule
from latentry.evaluation.splits import HeldOut, reconstructs_levels
from latentry.metrics.base import measure
from latentry.metrics.independent_pixels import independent_pixels
from latentry.metrics.pca import PCA
from latentry.metrics.sampling import stderr

CODECS: dict[str, dict[str, Any]] = {"png": {}, "webp": {"lossless": True}}
FEWEST_IMAGES, MOST_IMAGES, MOST_VALUES = 32, 2000, 1 << 22
MOST_BINARY_VALUES = 1 << 23
# PCA's values are exact, and a VAE's are noisy. So beside a wide latent it gets the 12-fold compression of a usual
# autoencoder for diffusion, and not a value for every unit.
PCA_COMPRESSION, PCA_SMALL = 12, 32

Baselines = dict[str, dict[str, Any]]


def baselines(train: np.ndarray, validation: HeldOut, test: HeldOut) -> Baselines:
    """By name. A `model_` metric is the model's on the same images, where the two compare. `test_` selects nothing."""
    found: Baselines = {}
    vae, values = validation.vae, train[0].size
    mass, per_bit = vae.likelihood.measure == "mass", values * math.log(2)
    if vae.pixels == "levels":
        count, pca = subset_size(values), baseline_pca(train, validation)
        found["pca"] = {"components": pca.components, "patches": math.prod(pca.grid)}
    else:
        count = max(FEWEST_IMAGES, MOST_BINARY_VALUES // values)
    for prefix, split in (("", smaller(validation, count)), ("test_", smaller(test, count))):
        nats = split.bound.neg_elbo if mass else None
        if vae.pixels == "levels":
            bits = None if nats is None else nats / per_bit
            scores = {name: _beside("bits_per_dim", codec_bits(split.images, name), bits) for name in CODECS}
            scores["pca"] = _beside("psnr", pca.psnr(split.images), _psnr(split))
        else:
            exact = independent_pixels(train, split.images, vae.pixels)
            scores = {"independent_pixels": _beside("neg_elbo", exact, nats) | {"bits_per_dim": exact.mean() / per_bit}}
        for name, own in scores.items():
            found.setdefault(name, {}).update({prefix + key: value for key, value in own.items()})
    return found


def is_autoencoder(split: HeldOut) -> bool:
    """Whether the model is one for diffusion: it has a map of real latents, and its reconstructions select it."""
    vae = split.vae
    mapped = vae.network.has("spatial") and vae.posterior_module.has("real") and len(vae.latent_shape) == 3
    return mapped and reconstructs_levels(vae) and Rule.of(split.params, vae.shape).of_reconstructions


def baseline_pca(train: np.ndarray, validation: HeldOut) -> PCA:
    if is_autoencoder(validation):  # the linear autoencoder whose latents have the same shape
        return PCA(train, validation.vae.units, validation.vae.latent_shape[1:])
    return PCA(train, max(1, min(validation.bound.active_units, max(PCA_SMALL, train[0].size // PCA_COMPRESSION))))


def subset_size(values: int) -> int:
    """For images of this many values at 256 levels."""
    return max(FEWEST_IMAGES, min(MOST_IMAGES, MOST_VALUES // values))


def codec_bits(images: np.ndarray, codec: str) -> np.ndarray:
    """Bits per dimension of each uint8 image as a file of its own, header included."""
    sizes = []
    for image in images:
        rows = image[0] if len(image) == 1 else image.transpose(1, 2, 0)
        Image.fromarray(np.ascontiguousarray(rows)).save(file := io.BytesIO(), codec, **CODECS[codec])
        sizes.append(file.tell())
    return 8 * np.array(sizes) / images[0].size


def smaller(held_out: HeldOut, count: int) -> HeldOut:
    return held_out if len(held_out.images) <= count else replace(held_out, split=subset(held_out.split, count))


def _psnr(split: HeldOut) -> np.ndarray | None:
    if split.vae.likelihood.sequential:  # it samples its pixels, and reconstructs none
        return None
    return measure(split.vae, [SelectedComponent.of("metric", "psnr", {})], split.split)["psnr"]


def _beside(metric: str, theirs: np.ndarray, models: np.ndarray | None) -> dict[str, Any]:
    found = {metric: float(theirs.mean()), "images": len(theirs)}
    if models is None:
        return found
    return found | {f"model_{metric}": float(models.mean()), "difference_stderr": stderr(models - theirs)}
