"""KID (Bińkowski et al. 2018): the unbiased squared MMD under the kernel (x . y / D + 1)^3, with its standard error.

Features are (images, D), or (images, crops, D). Crops of one image are not independent, so no two of them are compared,
and the error is the jackknife's over images. torchmetrics gives the same value for independent sets, but its error is
the standard deviation of overlapping subsets, which falls to 0 as they near the size of the set.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from latentry.errors import UserError

MIN_KID_IMAGES = 3
VALUES_PER_BLOCK = 1 << 22


class Estimate(NamedTuple):
    value: float
    stderr: float


def kid(a: Tensor, b: Tensor, paired: bool = False) -> Estimate:
    """Estimate KID between two independent sets or, if `paired`, between images and their own reconstructions."""
    shares = [paired_pseudovalues(a, b)] if paired else independent_pseudovalues(a, b)
    variance = sum(each.var(ddof=1) / len(each) for each in shares)
    return Estimate(float(sum(each.mean() for each in shares)), math.sqrt(variance))


def independent_pseudovalues(a: Tensor, b: Tensor) -> list[np.ndarray]:
    """Return the jackknife's pseudovalues for the images of each set. The two means add up to KID."""
    between = [(x, _mean_kernel(x, y)) for x, y in ((a, b), (b, a))]
    return [(_within(x) - 2 * means + means.mean()).numpy() for x, means in between]


def paired_pseudovalues(a: Tensor, b: Tensor) -> np.ndarray:
    """Return the jackknife's pseudovalue for each image. Their mean is KID, and their standard error is KID's.

    An image is never compared with its own reconstruction. That would make KID negative, the more so for fewer images.
    """
    if a.shape != b.shape:
        raise ValueError(f"Paired features must have one shape, not {tuple(a.shape)} and {tuple(b.shape)}.")
    return (_within(a) + _within(b) - _within(a, b) - _within(b, a)).numpy()


def _within(a: Tensor, b: Tensor | None = None) -> Tensor:
    """Return each image's pseudovalue of the mean kernel between different images."""
    if (count := len(a)) < MIN_KID_IMAGES:
        raise UserError(f"KID needs at least {MIN_KID_IMAGES} images in each set, not {count}. Add images.")
    means = _mean_kernel(a, a if b is None else b, others_only=True)
    return (2 * (count - 1) * means - count * means.mean()) / (count - 2)


def _mean_kernel(a: Tensor, b: Tensor, others_only: bool = False) -> Tensor:
    """Average the kernel for each image of `a`, over the crops of the images of `b`."""
    a, b = (x.detach().cpu().double().reshape(len(x), -1, x.shape[-1]) for x in (a, b))
    step, sums = max(1, VALUES_PER_BLOCK // (a.shape[1] * len(b) * b.shape[1])), []
    for start in range(0, len(a), step):
        block = ((torch.einsum("icd,jed->ijce", a[start : start + step], b) / a.shape[-1] + 1) ** 3).mean((2, 3))
        sums.append(block.sum(1) - block.diagonal(start) if others_only else block.sum(1))
    return torch.cat(sums) / (len(b) - others_only)
