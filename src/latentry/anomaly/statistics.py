"""A few numbers that describe an image under a model: what it costs, where, and how complex it is.

Likelihood alone calls any simple image normal. So, as in DoSE (Morningstar et al. 2021), an image is judged by whether
these numbers are typical together. Each depends on the model and the image's levels alone: they seed its noise too.
"""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from latentry.components.distributions import PosteriorSample, unvalidated
from latentry.fileio import pixel_digest
from latentry.models.outputs import Outputs
from latentry.models.patches import patch_errors
from latentry.models.vae import VAE

LARGEST = 1e30  # stands for a value that overflowed
DETAIL = ("fine detail", "medium detail", "coarse detail")
COSTLIEST_PIXEL, COSTLIEST_PATCH, PATCH = "cost of the costliest pixel", "cost of the costliest patch", 4
WORST_PATCH = "error of the worst patch"  # the only statistic of a `patchwise` model
NOVELTY = "angle to the nearest cluster"  # the last statistic, if the model has clusters
OTHER_FIELDS = ("digest", "neg_elbo")


class Explained(NamedTuple):
    outputs: Outputs
    maps: Tensor  # (N, H, W): the negative ELBO by pixel, or a `patchwise` model's errors
    rows: np.ndarray  # structured: OTHER_FIELDS, then each statistic by name


def statistics(vae: VAE, images: np.ndarray) -> np.ndarray:
    """Return a row of statistics for each uint8 image (N, C, H, W)."""
    starts = range(0, len(images), vae.batch_size)
    return np.concatenate([explain(vae, images[start : start + vae.batch_size]).rows for start in starts])


def as_matrix(rows: np.ndarray) -> np.ndarray:
    """Return (N, statistics), on a scale that is logarithmic away from zero, since they vary by factors."""
    return np.arcsinh(np.stack([rows[name] for name in names_of(rows)], 1, dtype=np.float64))


def names_of(rows: np.ndarray) -> tuple[str, ...]:
    return (rows.dtype.names or ())[len(OTHER_FIELDS) :]


@torch.no_grad()
def explain(vae: VAE, images: np.ndarray, digests: list[int] | None = None) -> Explained:
    """Explain one batch of uint8 images, in one pass through the model, and one more for each class that it has."""
    digests = digests or list(map(pixel_digest, images))
    with _evaluating(vae):
        outputs, maps, found = (_of_patches if vae.network.patchwise else _of_pixels)(
            vae, *_inputs(vae, images, digests)
        )
    columns = _finite(torch.stack(list(found.values()))).cpu().numpy()
    dtype = [("digest", "<i8"), *((name, "<f4") for name in found)]
    return Explained(outputs, _finite(maps), np.asarray(np.rec.fromarrays([digests, *columns], dtype), dtype))


def _of_patches(vae: VAE, x: Tensor, noise: Tensor) -> tuple[Outputs, Tensor, dict[str, Tensor]]:
    outputs = vae.outputs(x, noise)
    errors = patch_errors(vae, outputs.observed, outputs.sample.q.centre)
    found = {"neg_elbo": outputs.distortion[0] + outputs.sample.kl, WORST_PATCH: errors.amax((1, 2))}
    return outputs, vae.network.by_pixel(errors, vae.shape[1:]), found


def _of_pixels(vae: VAE, x: Tensor, noise: Tensor) -> tuple[Outputs, Tensor, dict[str, Tensor]]:
    labels, over_classes = _likeliest_classes(vae, x, noise)
    outputs = _outputs(vae, x, noise, labels)
    error = None if vae.likelihood.sequential else (255 * (x - outputs.reconstructions)).square().mean(1)
    by_pixel = _distortion_by_pixel(outputs, error)
    distortion, nats = by_pixel.sum((1, 2)), by_pixel + _kl_by_pixel(vae, outputs.sample)
    neg_elbo = distortion + outputs.sample.kl if over_classes is None else over_classes
    found = {"neg_elbo": neg_elbo, "reconstruction term": distortion} | _by_level(vae, outputs.sample)
    if error is not None:
        found["squared error"] = error.sum((1, 2))
    # With the images as channels-last channels, a CPU pools many of them at once.
    by_channel = nats[None].contiguous(memory_format=torch.channels_last)
    patches = F.avg_pool2d(by_channel, [min(PATCH, side) for side in vae.shape[1:]], 1)
    found |= {COSTLIEST_PIXEL: nats.amax((1, 2)), COSTLIEST_PATCH: patches.amax((0, 2, 3))} | _complexity(x)
    if vae.clusters is not None:
        cosines = F.normalize(outputs.sample.q.centre) @ torch.tensor(vae.clusters, device=x.device).T
        found[NOVELTY] = cosines.amax(1).clamp(-1, 1).acos()
    return outputs, nats, found


def _inputs(vae: VAE, images: np.ndarray, digests: list[int]) -> tuple[Tensor, Tensor]:
    """Return the pixels as the model sees them, and the noise that samples one latent for each image."""
    streams, x = [np.random.default_rng(seed) for seed in digests], images / np.float32(255)
    noise = np.stack([stream.standard_normal(vae.latent_shape, np.float32) for stream in streams])
    if vae.pixels == "dynamic":
        x = np.stack([stream.random(vae.shape, np.float32) for stream in streams]) < x
    elif vae.pixels == "threshold":
        x = x > 0.5
    return torch.from_numpy(np.ascontiguousarray(x, np.float32)).to(vae.device), torch.tensor(noise[None]).to(
        vae.device
    )


def _outputs(vae: VAE, x: Tensor, noise: Tensor, labels: Tensor | None) -> Outputs:
    outputs = vae.outputs(x, noise, labels)
    outputs.decoded = outputs.decoded.nan_to_num()
    return outputs


def _likeliest_classes(vae: VAE, x: Tensor, noise: Tensor) -> tuple[Tensor | None, Tensor | None]:
    """Return the class that explains each image best, and the bound on -log sum p(y) p(x|y), if it has classes."""
    if not (counts := vae.known_classes.counts):
        return None, None
    costs = x.new_full((len(counts), len(x)), torch.inf)
    for number in np.flatnonzero(counts).tolist():
        outputs = _outputs(vae, x, noise, torch.full((len(x),), number, device=x.device))
        costs[number] = _finite(outputs.distortion[0] + outputs.sample.kl) - math.log(counts[number] / sum(counts))
    return costs.argmin(0), -(-costs).logsumexp(0)


@contextmanager
def _evaluating(vae: VAE) -> Iterator[None]:
    with unvalidated(), ExitStack() as stack:
        if vae.training:  # a walk over its modules for each batch would slow a small model
            stack.callback(vae.eval().train)
        yield


def _distortion_by_pixel(outputs: Outputs, error: Tensor | None) -> Tensor:
    """Return -log p(x|z) by pixel. Where the likelihood does not split so, it is shared out by squared error."""
    if (log_prob := outputs.likelihood.log_prob_by_pixel(outputs.decoded[0], outputs.images)) is not None:
        return -log_prob
    share = torch.ones_like(outputs.images[:, 0]) if error is None else error + 1
    share = share / share.mean((1, 2), keepdim=True)
    mean = outputs.distortion[0, :, None, None] / share[0].numel()
    return mean + mean.abs() * (share - 1)


def _kl_by_pixel(vae: VAE, sample: PosteriorSample) -> Tensor:
    """Share each position's KL among the pixels that it covers."""
    maps, (_, height, width) = [sample.kl[:, None, None]], vae.shape
    if sample.unit_kl is not None:
        maps = vae.posterior_module.by_position(sample.unit_kl, vae.network.positions_for(vae.shape))
    shares = [F.interpolate(kl[:, None], (height, width), mode="nearest-exact") * kl[0].numel() for kl in maps]
    return torch.cat(shares, 1).sum(1) / (height * width)


def _by_level(vae: VAE, sample: PosteriorSample) -> dict[str, Tensor]:
    """Return the KL and the latents' squared norm, which says whether the prior expected more than it got."""
    squares = sample.z.square() if sample.conditionals is None else torch.hypot(*sample.conditionals).square()
    sizes, found = list(vae.posterior_module.level_sizes), {}
    for name, units in {"KL": sample.unit_kl, "latent norm": squares[0].flatten(1)}.items():
        if units is None:
            found[name] = sample.kl
        elif sizes:
            found |= {f"{name} at level {n}": level.sum(1) for n, level in enumerate(units.split(sizes, 1), 1)}
        else:
            found[name] = units.sum(1)
    return found


def _complexity(x: Tensor) -> dict[str, Tensor]:
    """Estimate the nats that a simple codec would spend. A real codec's output would change with its version."""
    levels = (255 * x).round_()
    counts = np.stack([np.bincount(image, minlength=256) for image in levels.flatten(1).byte().numpy(force=True)])
    found = {"variety of levels": torch.special.entr(x.new_tensor(counts) / x[0].numel()).sum(1) * x[0].numel()}
    for name in DETAIL:
        down, across = (levels.diff(dim=axis).abs_().add_(1).log_().sum((1, 2, 3)) for axis in (2, 3))
        found[name], levels = down + across, _halved(_halved(levels, 2), 3)
    return found


def _halved(levels: Tensor, axis: int) -> Tensor:
    """Average neighbours along one axis, as adaptive pooling to half the side does, but sooner."""
    if (side := levels.shape[axis]) % 2:
        return F.adaptive_avg_pool2d(levels, ((side + 1) // 2, None) if axis == 2 else (None, (side + 1) // 2))
    first, second = levels.unflatten(axis, (-1, 2)).unbind(axis + 1)
    return (first + second).mul_(0.5)


def _finite(values: Tensor) -> Tensor:
    return values.nan_to_num(LARGEST).clamp(-LARGEST, LARGEST)
