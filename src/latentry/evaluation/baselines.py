"""Score what a sceptic would try before a VAE, beside the model and on the same held-out images."""

import io
import math
from collections import defaultdict
from typing import Any

import numpy as np
from PIL import Image

from latentry.config.components import rule_metric
from latentry.data.split import evenly_spaced
from latentry.evaluation.comparisons import PREFIXES
from latentry.evaluation.selection import Rule
from latentry.evaluation.splits import HeldOut, means_and_errors, reconstructs_levels
from latentry.metrics.base import Values
from latentry.metrics.independent_pixels import independent_pixels
from latentry.metrics.pca import PCA
from latentry.metrics.sampling import stderr

CODECS: dict[str, dict[str, Any]] = {"png": {}, "webp": {"lossless": True}}
CODEC_CHANNELS = (1, 3)  # WebP alters the colours under a fourth channel, which it takes for alpha
# Baselines are scored on as many images as hold so many values, within these bounds.
MIN_SCORED_IMAGES, MAX_SCORED_IMAGES, SCORED_LEVELS, SCORED_BINARY_VALUES = 32, 2000, 1 << 22, 1 << 23
# PCA's values are exact, and a VAE's are noisy. So beside a wide latent it gets the 12-fold compression of a usual
# autoencoder for diffusion, and not a value for every unit.
PCA_COMPRESSION, PCA_SMALL = 12, 32

Baselines = dict[str, dict[str, Any]]


def beside(theirs: Values, ours: Values, split: str) -> dict[str, Any]:
    """Return a baseline's keys for one split: its metrics, the model's of those that it has, and their differences.

    `difference_stderr` and `images` are those of the baseline's first metric. A metric with one value is of all images.
    """
    shared = [key for key in theirs if key in ours]
    found = means_and_errors(theirs | {f"model_{key}": ours[key] for key in shared})
    found |= {f"{key}_difference_stderr": stderr(ours[key] - theirs[key]) for key in shared}
    if shared:
        found["difference_stderr"] = found[f"{shared[0]}_difference_stderr"]
    found["images"], most = len(next(iter(theirs.values()))), max(map(len, theirs.values()))
    counts = {f"{key}_images": len(each) if len(each) > 1 else most for key, each in theirs.items()}
    found |= {key: count for key, count in counts.items() if count != found["images"]}
    return {PREFIXES[split] + key: value for key, value in found.items()}


def baselines(train: np.ndarray, validation: HeldOut, test: HeldOut) -> Baselines:
    """Score each baseline of the pixels, and those that the model's metrics bring, and return them by name."""
    found = defaultdict(dict, {} if validation.vae.network.patchwise else _of_pixels(train, validation, test))
    for split, held_out in {"validation": validation, "test": test}.items():
        for name, (theirs, components) in held_out.baselines().items():
            found[name] |= {"components": components} if components else {}
            found[name] |= beside(theirs, held_out.values, split)
    return dict(found)


def _of_pixels(train: np.ndarray, validation: HeldOut, test: HeldOut) -> Baselines:
    found: Baselines = defaultdict(dict)
    vae, values = validation.vae, train[0].size
    mass, per_bit = vae.likelihood.measure == "mass", values * math.log(2)
    if vae.pixels == "levels":
        count, pca = subset_size(values), baseline_pca(train, validation)
        found["pca"] = {"components": pca.components, "patches": math.prod(pca.grid)}
    else:
        count = max(MIN_SCORED_IMAGES, SCORED_BINARY_VALUES // values)
    for split, held_out in {"validation": validation, "test": test}.items():
        some = held_out.subset(count)
        if vae.pixels == "levels":
            bits = {"bits_per_dim": some.bound.neg_elbo / per_bit} if mass else {}
            for codec in CODECS if vae.shape[0] in CODEC_CHANNELS else ():
                found[codec] |= beside({"bits_per_dim": codec_bits(some.images, codec)}, bits, split)
            psnr = {"psnr": evenly_spaced(held_out.values["psnr"], count)} if reconstructs_levels(vae) else {}
            found["pca"] |= beside({"psnr": pca.psnr(some.images)}, psnr, split)
        else:
            exact = independent_pixels(train, some.images, vae.pixels)
            nats = {"neg_elbo": some.bound.neg_elbo} if mass else {}
            found["independent_pixels"] |= beside({"neg_elbo": exact, "bits_per_dim": exact / per_bit}, nats, split)
    return found


def is_autoencoder(split: HeldOut) -> bool:
    """Tell whether the model is one for diffusion: it has a map of real latents, and its reconstructions select it."""
    vae, chosen = split.vae, rule_metric(split.params)
    mapped = vae.network.has("spatial") and vae.posterior_module.has("real") and len(vae.latent_shape) == 3
    by_distortion = Rule.of(split.params, vae.shape).metric == "reconstruction"
    by_metric = chosen is not None and chosen.cls.judges == "reconstructions"
    return mapped and reconstructs_levels(vae) and (by_distortion or by_metric)


def baseline_pca(train: np.ndarray, validation: HeldOut) -> PCA:
    if is_autoencoder(validation):  # the linear autoencoder whose latents have the same shape
        return PCA(train, validation.vae.units, validation.vae.latent_shape[1:])
    return PCA(train, max(1, min(validation.bound.active_units, max(PCA_SMALL, train[0].size // PCA_COMPRESSION))))


def subset_size(values: int) -> int:
    """Return how many images to score, if each has this many values at 256 levels."""
    return max(MIN_SCORED_IMAGES, min(MAX_SCORED_IMAGES, SCORED_LEVELS // values))


def codec_bits(images: np.ndarray, codec: str) -> np.ndarray:
    """Return the bits per dimension of each uint8 image as a file of its own, header included."""
    sizes = []
    for image in images:
        rows = image[0] if len(image) == 1 else image.transpose(1, 2, 0)
        Image.fromarray(np.ascontiguousarray(rows)).save(file := io.BytesIO(), codec, **CODECS[codec])
        sizes.append(file.tell())
    return 8 * np.array(sizes) / images[0].size
