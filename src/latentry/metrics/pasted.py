"""Paste made-up defects into good images, so that a model can be judged where there are no real ones.

The kinds are those that any surface can have. Each ranges from faint to plain, and follows the image's own brightness.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

KINDS = ("spot", "scratch", "chip", "stain", "worn patch", "foreign patch")
SCRATCH_POINTS = 48


def with_defects(images: np.ndarray) -> np.ndarray:
    """Return uint8 images (N, C, H, W) with a defect in each. An image's row picks its kind of defect, and seeds it."""
    return np.stack([_pasted(image, number) for number, image in enumerate(images)])


def _pasted(image: np.ndarray, number: int) -> np.ndarray:
    x, rng, kind = torch.tensor(image).float(), np.random.default_rng(number), KINDS[number % len(KINDS)]
    size, centre = x.shape[1:], rng.uniform(0.05, 0.95, 2)
    contrast = rng.uniform(0.3, 0.7) * (-1 if rng.random() < 0.7 else 1)
    if kind == "spot":
        alpha, fill = _blob(size, centre, rng.uniform(0.008, 0.03), 0.4, rng), x * (1 + contrast)
    elif kind == "scratch":
        alpha, fill = _scratch(size, centre, rng), x * (1 + contrast)
    elif kind == "chip":
        centre[rng.integers(2)] = rng.integers(2)
        alpha, fill = _blob(size, centre, rng.uniform(0.03, 0.1), 0.15, rng), x * (1 - abs(contrast))
    elif kind == "stain":
        alpha, fill = _blob(size, centre, rng.uniform(0.08, 0.25), 0.25, rng), x * (1 + 0.6 * contrast)
    elif kind == "worn patch":
        blurred = F.avg_pool2d(x, 7, 1, 3, count_include_pad=False)
        alpha, fill = _blob(size, centre, rng.uniform(0.1, 0.25), 0.2, rng), blurred * (1 + 0.2 * contrast)
    else:
        turned = F.interpolate(x.mT[None], size, mode="bilinear")[0]
        alpha, fill = _blob(size, centre, rng.uniform(0.04, 0.15), 0.3, rng), turned * _level_ratio(x, turned)
    return x.lerp(fill, alpha).round().clamp(0, 255).byte().numpy()


def _level_ratio(x: Tensor, other: Tensor) -> Tensor:
    """Return the factor that gives `other` the local brightness of `x`, so that only their textures differ."""
    ours, theirs = (F.adaptive_avg_pool2d(one[None], 16) + 1 for one in (x, other))
    return F.interpolate(ours / theirs, x.shape[1:], mode="bilinear")[0]


def _grid(size: torch.Size) -> Tensor:
    """Return each pixel's row and column as shares of the sides, (H, W, 2)."""
    return torch.stack(torch.meshgrid(*((torch.arange(side) + 0.5) / side for side in size), indexing="ij"), 2)


def _blob(size: torch.Size, centre: np.ndarray, radius: float, softness: float, rng: np.random.Generator) -> Tensor:
    """Return the opacity of a ragged oval, whose edge fades over a share of its radius."""
    offsets = (_grid(size) - torch.tensor(centre).float()) * torch.tensor(rng.uniform(0.6, 1.6, 2)).float()
    angle = offsets[..., 0].atan2(offsets[..., 1])
    ripple = sum(0.3 / turns * torch.sin(turns * angle + rng.uniform(0, 7)) for turns in range(2, 7))
    reach = offsets.norm(dim=2) / (max(radius, 1 / min(size)) * (1 + ripple))
    return ((1 - reach) / softness + 0.5).clamp(0, 1)


def _scratch(size: torch.Size, centre: np.ndarray, rng: np.random.Generator) -> Tensor:
    """Return the opacity of a thin line that wanders."""
    angles = rng.uniform(0, 2 * np.pi) + rng.normal(0, 0.12, SCRATCH_POINTS).cumsum()
    points = np.stack([np.sin(angles), np.cos(angles)], 1).cumsum(0) * rng.uniform(0.08, 0.3) / SCRATCH_POINTS
    points += centre - points.mean(0)
    distance = torch.cdist(_grid(size), torch.tensor(points).float()[None]).amin(2)
    return (1.5 - distance / max(rng.uniform(0.002, 0.005), 0.6 / min(size))).clamp(0, 1)
