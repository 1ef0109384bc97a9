"""A baseline for reconstructions: principal components of the training images, whole or in patches."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from latentry.metrics.psnr import psnr

MOST_PER_PATCH, PATCHES_PER_COMPONENT = 64, 4
FITTED_VALUES, BATCH_VALUES = 1 << 25, 1 << 22
SPARE_COMPONENTS, ITERATIONS = 16, 4


class PCA:
    """PCA that keeps at most `size` values of an image. Where one basis would be too large, patches share one."""

    def __init__(self, train: np.ndarray, size: int, grid: tuple[int, ...] | None = None) -> None:
        """Fit it to the uint8 images `train`. `grid` sets the rows and columns of patches."""
        channels, height, width = self.shape = train.shape[1:]
        count = min(len(train), max(MOST_PER_PATCH * PATCHES_PER_COMPONENT, FITTED_VALUES // train[0].size))
        across = 1
        while size >= 4 * across**2 and size / across**2 > min(
            MOST_PER_PATCH, count * across**2 / PATCHES_PER_COMPONENT
        ):
            across *= 2
        down, across = grid or (across, across)
        self.patch = (math.ceil(height / down), math.ceil(width / across))
        self.grid = (math.ceil(height / self.patch[0]), math.ceil(width / self.patch[1]))
        values = channels * math.prod(self.patch)
        kept = min(size // math.prod(self.grid), values)
        self.components = kept * math.prod(self.grid)

        rows = np.arange(count) * len(train) // count
        self.mean = sum(self._patches(x).sum(0) for x in _batches(train, rows)) / (count * math.prod(self.grid))
        # Subspace iteration never forms the covariance, which for a 256-pixel image would take 150 GB.
        moved = torch.randn(values, min(kept + SPARE_COMPONENTS, values), generator=torch.Generator().manual_seed(0))
        for _ in range(ITERATIONS):
            basis, moved = torch.linalg.qr(moved).Q, torch.zeros_like(moved)
            for x in _batches(train, rows):
                centred = self._patches(x) - self.mean
                moved += centred.T @ (centred @ basis)
        scatters, axes = torch.linalg.eigh((basis.T @ moved).double())
        self.basis = basis @ axes[:, -kept:].float()
        self.stds = (scatters[-kept:].clamp(min=0) / (count * math.prod(self.grid))).sqrt().float()

    def psnr(self, images: np.ndarray) -> np.ndarray:
        """Return the PSNR of each uint8 image's reconstruction."""
        each = [psnr(x, self.reconstruct(x)) for x in _batches(images, np.arange(len(images)))]
        return torch.cat(each).double().numpy()

    def reconstruct(self, x: Tensor) -> Tensor:
        return self._decode((self._patches(x) - self.mean) @ self.basis)

    def sample(self, count: int, seed: int) -> Tensor:
        """Sample images from the Gaussian that has the training images' variance along each component."""
        generator = torch.Generator().manual_seed(seed)
        return self._decode(self.stds * torch.randn(count * math.prod(self.grid), len(self.stds), generator=generator))

    def _decode(self, codes: Tensor) -> Tensor:
        patches = (codes @ self.basis.T + self.mean).view(-1, *self.grid, self.shape[0], *self.patch)
        whole = patches.permute(0, 3, 1, 4, 2, 5).flatten(4).flatten(2, 3)
        return whole[..., : self.shape[1], : self.shape[2]].clamp(0, 1)

    def _patches(self, x: Tensor) -> Tensor:
        (rows, columns), (height, width) = self.grid, self.patch
        x = F.pad(x, (0, columns * width - x.shape[3], 0, rows * height - x.shape[2]), "replicate")
        return x.view(len(x), -1, rows, height, columns, width).permute(0, 2, 4, 1, 3, 5).flatten(3).flatten(0, 2)


def _batches(images: np.ndarray, rows: np.ndarray) -> Iterator[Tensor]:
    step = max(1, BATCH_VALUES // images[0].size)
    for start in range(0, len(rows), step):
        yield torch.from_numpy(np.ascontiguousarray(images[rows[start : start + step]])) / 255
