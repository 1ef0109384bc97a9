"""Random crops and flips of a batch (N, C, H, W), on its own device."""

import torch
from torch import Tensor
from torch.nn import functional as F


def random_crops(levels: Tensor, side: int, generator: torch.Generator) -> Tensor:
    """A window of at most `side` x `side` from each image."""
    count, _, height, width = levels.shape
    rows, columns = min(side, height), min(side, width)
    top, left = (
        torch.randint(room + 1, (count,), generator=generator, device=levels.device)
        for room in (height - rows, width - columns)
    )
    windows = levels.unfold(2, rows, 1).unfold(3, columns, 1)
    return windows[torch.arange(count, device=levels.device), :, top, left]


def enlarge(levels: Tensor, size: tuple[int, ...]) -> Tensor:
    return F.interpolate(levels.float(), size, mode="bilinear").round().to(torch.uint8)


def random_flips(levels: Tensor, generator: torch.Generator) -> Tensor:
    flipped = torch.rand(len(levels), 1, 1, 1, generator=generator, device=levels.device) < 0.5
    return torch.where(flipped, levels.flip(3), levels)
