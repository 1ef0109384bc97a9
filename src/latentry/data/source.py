"""Every kind of source gives a stream of items, and enough of a look ahead to choose one shape for them."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from latentry.data.samples import Samples

SPLITS = ("train", "validation", "test")
NO_CLASS = "(none)"  # for the odd file beside the class folders
LARGEST_KEPT_SIDE, FALLBACK_SIDE = 128, 64
# The sizes that larger images are given. Every network takes sides that are multiples of 8.
DEFAULT_SIZES = [(high, wide) for high in range(8, 513, 8) for wide in range(8, 513, 8) if 2880 <= high * wide <= 5120]
NAMES_SHOWN = 12
BIT_DEPTHS = (8, 10, 12, 14, 16)
NEARLY_BLACK = 1 << 12  # at 16 bits, this value is level 16 of 255


@dataclass(frozen=True)
class Peak:
    """A peak is the brightest value of some 16-bit images, which often fill only 10, 12 or 14 bits. Peaks add up."""

    value: int = 0
    path: str = ""  # of an image that holds the value
    images: int = 0
    dark_images: int = 0  # nearly black at 16 bits, but for a pixel in a thousand

    @classmethod
    def of(cls, values: np.ndarray, path: str) -> "Peak":
        dark = np.count_nonzero(values >= NEARLY_BLACK) <= 1 + values.size // 1000
        return cls(int(values.max()), path, 1, int(dark))

    @classmethod
    def over(cls, peaks: Iterable["Peak"]) -> "Peak":
        return sum(peaks, cls())

    def __add__(self, other: "Peak") -> "Peak":
        top = self if self.images and self.value >= other.value else other
        return Peak(top.value, top.path, self.images + other.images, self.dark_images + other.dark_images)

    @property
    def bit_depth(self) -> int | None:
        """Return the smallest usual depth that holds every value, or None if there are no 16-bit images."""
        return next(depth for depth in BIT_DEPTHS if self.value < 1 << depth) if self.images else None

    @property
    def is_stray(self) -> bool:
        """Say whether a few values, such as hot pixels, would leave nine images in ten nearly black."""
        return self.bit_depth == 16 and self.dark_images >= 0.9 * self.images


class Item(NamedTuple):
    path: str
    read: Callable[[], "np.ndarray | Samples"]  # uint8 (H, W, C) or samples, or raises Unreadable
    label: str = ""
    split: str = ""  # empty: the group or the content decides
    group: str = ""
    caption: str = ""
    mask: Callable[[], np.ndarray] | None = None  # uint8 (H, W, 1), which is 0 or 255, or raises Unreadable


class Facts(NamedTuple):
    """These facts must be known of every image file before the first is fitted to a shape."""

    size: tuple[int, int]
    channels: int
    peak: Peak | None  # of a 16-bit image


class Decoded(NamedTuple):
    item: Item
    status: str
    pixels: np.ndarray  # at the shape that was asked for
    split: str  # empty if it is unreadable
    crops: np.ndarray
    content: int = 0  # the digest of its pixels at their own size
    size: tuple[int, int] = (0, 0)  # its own height and width
    mask: np.ndarray | None = None  # (1, H, W), fitted as the pixels are


@dataclass(frozen=True)
class Source:
    items: Iterable[Item]
    count: int
    sizes: Counter[tuple[int, int]]  # images by (height, width)
    channels: Counter[int]  # images by their channels, without transparency
    given_splits: frozenset[str] = frozenset()
    classes: tuple[str, ...] = ()
    encoded: bool = False  # reading an item is worth a thread
    peak: Peak = field(default_factory=Peak)  # of its 16-bit images
    published: bool = False  # its splits stay as they are, copies included
    origins: dict[str, list[str]] = field(default_factory=dict)  # the folders or arrays that are named as each split
    ambiguity: str = ""  # why its splits or masks cannot be told
    masks: dict[str, str] = field(default_factory=dict)  # by the path of each mask that is left out, its image's
    groups: dict[str, int] = field(default_factory=dict)  # by the name of each group, the number that draws its split
    notes: tuple[str, ...] = ()  # lines for the user, on what was or was not read

    def remarks(self) -> list[str]:
        """Return the notes, and a line on any masks."""
        masks = f"Left out {len(self.masks):,} masks of other images, such as {next(iter(self.masks), '')}."
        return [*self.notes, masks] if self.masks else list(self.notes)

    def describe(self) -> list[str]:
        """Return a line on the splits that were found, and one on the classes."""
        splits = []
        for split in SPLITS:
            origins = [f"from {_some(self.origins[split])}"] if split in self.origins else []
            if split != "train" and split not in self.given_splits:
                origins.append(f"a tenth of the training {'groups' if self.groups else 'images'}")
            splits.append(f"{split}: {' and '.join(origins) or 'the images that are not held out'}")
        classes = f"{len(self.classes):,} classes: {_some(self.classes)}." if self.classes else "No classes."
        groups = [f"Each of {len(self.groups):,} groups stays in one split."] if self.groups else []
        return [f"Splits: {'as published' if self.published else '; '.join(splits)}.", *groups, classes]

    @property
    def usual_channels(self) -> int:
        """Return the number of channels that most images have. Among grey and colour images, any colour gives 3."""
        counts = Counter(self.channels)
        if 3 in counts:
            counts[3] += counts.pop(1, 0)
        return max(counts, key=lambda channels: (counts[channels], channels), default=1)

    def split_of(self, item: Item) -> str:
        """Return an item's split, or nothing if its content decides."""
        return item.split or (draw_split(self.groups[item.group], self.given_splits) if item.group else "")


def draw_split(digest: int, given: frozenset[str]) -> str:
    """Draw a split: a tenth each go to validation and test, unless the source gives that split."""
    split = {0: "validation", 1: "test"}.get(digest % 10, "train")
    return "train" if split in given else split


def default_size(sizes: Counter[tuple[int, int]]) -> tuple[int, int]:
    """Return the size that most images have if it is small, or else their usual shape at about 64 x 64 pixels."""
    size, count = next(iter(sizes.most_common(1)), ((0, 0), 0))
    if 2 * count > sizes.total() and 2 <= min(size) <= max(size) <= LARGEST_KEPT_SIDE:
        return size
    # Two quantiles rather than the median, so that portraits and landscapes in equal numbers give a square.
    ratios = [math.log(wide / high) for high, wide in sizes]
    usual = np.quantile(ratios, [0.4, 0.6], weights=list(sizes.values()), method="inverted_cdf").mean()

    def misfit(size: tuple[int, int]) -> tuple[float, int]:
        return round(abs(math.log(size[1] / size[0]) - usual), 6), abs(math.prod(size) - FALLBACK_SIDE**2)

    return min(DEFAULT_SIZES, key=misfit)


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - NAMES_SHOWN:,} more" if len(names) > NAMES_SHOWN else ""
    return ", ".join(names[:NAMES_SHOWN]) + more
