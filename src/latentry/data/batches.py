"""Training batches: random crops and flips, then the pixel treatment, all on the batch's own device."""

from dataclasses import dataclass
from importlib import import_module
from types import ModuleType

import torch
from torch import Tensor

from latentry.config.schema import Pixels, Shape, Train
from latentry.data.crops import Crops
from latentry.data.pixels import preprocess

PIXELS_PER_MICRO_BATCH = 128 * 128  # of a batch whose size is not given

Batch = dict[str, Tensor]  # such as `images` and `labels`, each with a row for every example


@dataclass(frozen=True)
class ImageBatches:
    train: Train
    image_shape: Shape
    pixels: Pixels
    any_size: bool  # whether the model takes a crop as it is. If not, it is enlarged

    @property
    def shape(self) -> Shape:
        """Return the shape of one image in a batch."""
        channels, height, width = self.image_shape
        side = self.train.crop_side if self.train.crop_side and self.any_size else max(height, width)
        return channels, min(side, height), min(side, width)

    @property
    def visits(self) -> int:
        """Count the visits to each image in an epoch, which are as many as the crops that would cover it."""
        return round(self.image_shape[1] * self.image_shape[2] / (self.shape[1] * self.shape[2]))

    @property
    def size(self) -> int:
        each = min(max(1, PIXELS_PER_MICRO_BATCH // (self.shape[1] * self.shape[2])), 64)
        return self.train.batch_size or self.train.accumulate * self.train.workers * each

    def augment(self, levels: Tensor, generator: torch.Generator) -> Tensor:
        if self.train.flip:
            levels = random_flips(levels, generator)
        if self.train.crop_side:
            levels = random_crops(levels, self.train.crop_side, generator)
            levels = levels if self.any_size else enlarge(levels, self.shape[1:])
        return levels

    def preprocess(self, levels: Tensor, generator: torch.Generator) -> Tensor:
        return preprocess(levels, self.pixels, generator)


def whole_or_cropped(levels: Tensor, rows: Tensor, crops: Crops, generator: torch.Generator) -> Tensor:
    """Pick each image or one of its stored crops, all equally likely. Only the crops that are picked are read."""
    start, stop = crops.bounds(rows.numpy(force=True))
    chosen = torch.randint(1 << 30, rows.shape, generator=generator, device=levels.device).numpy(force=True)
    chosen = start + chosen % (stop - start + 1)
    cropped = torch.from_numpy(chosen < stop).to(levels.device)
    return levels.index_put((cropped,), torch.from_numpy(crops.images[chosen[chosen < stop]]).to(levels.device))


def random_crops(levels: Tensor, side: int, generator: torch.Generator) -> Tensor:
    """Cut a window of at most `side` x `side` from each image. torchvision would cut one window for all."""
    count, _, height, width = levels.shape
    rows, columns = min(side, height), min(side, width)
    top, left = (
        torch.randint(room + 1, (count,), generator=generator, device=levels.device)
        for room in (height - rows, width - columns)
    )
    windows = levels.unfold(2, rows, 1).unfold(3, columns, 1)
    return windows[torch.arange(count, device=levels.device), :, top, left]


def enlarge(levels: Tensor, size: tuple[int, ...]) -> Tensor:
    return _transforms().resize(levels.float(), list(size), antialias=False).round().to(torch.uint8)


def random_flips(levels: Tensor, generator: torch.Generator) -> Tensor:
    flipped = torch.rand(len(levels), 1, 1, 1, generator=generator, device=levels.device) < 0.5
    return torch.where(flipped, _transforms().horizontal_flip(levels), levels)


def _transforms() -> ModuleType:
    """Import torchvision's transforms, which take over a second, only in a run that uses them."""
    return import_module("torchvision.transforms.v2.functional")
