"""What every kind of source gives: a stream of items, and enough of a look ahead to choose one shape for them."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from latentry.config.schema import Data
from latentry.data.depth import Peak

if TYPE_CHECKING:
    from latentry.data.samples import Samples

SPLITS = ("train", "validation", "test")
NO_CLASS = "(none)"  # for the odd file beside the class folders
LARGEST_KEPT_SIDE, FALLBACK_SIDE = 128, 64
DIMMEST = 16  # a set whose brightest level is below this is all but black
NAMES_SHOWN = 12


class Item(NamedTuple):
    path: str
    read: Callable[[], "np.ndarray | Samples"]  # uint8 (H, W, C) or 16-bit samples, or raises Unreadable
    label: str = ""
    split: str = ""  # empty: the content decides


class Facts(NamedTuple):
    """What must be known of every image file before the first is fitted to a shape."""

    size: tuple[int, int]
    colour: bool
    peak: Peak | None  # of a 16-bit image


class Decoded(NamedTuple):
    item: Item
    status: str
    pixels: np.ndarray  # at the shape that was asked for
    split: str  # empty if it is unreadable
    crops: np.ndarray
    content: int = 0  # the digest of its pixels at their own size


@dataclass(frozen=True)
class Source:
    items: Iterable[Item]
    count: int
    sizes: Counter[tuple[int, int]]  # images by (height, width)
    colour: bool
    given_splits: frozenset[str] = frozenset()
    classes: tuple[str, ...] = ()
    encoded: bool = False  # reading an item is worth a thread
    peak: Peak = field(default_factory=Peak)  # of its 16-bit images
    published: bool = False  # its splits stay as they are, copies included
    origins: dict[str, list[str]] = field(default_factory=dict)  # the folders or arrays that are named as each split
    ambiguity: str = ""  # why its splits cannot be told

    def for_inference(self) -> "Source":
        """For a job that trains nothing, so that splits do not matter."""
        return replace(self, published=True, ambiguity="")

    def describe(self) -> list[str]:
        """A line on the splits that were found, and one on the classes."""
        splits = []
        for split in SPLITS:
            origins = [f"from {_some(self.origins[split])}"] if split in self.origins else []
            if split != "train" and split not in self.given_splits:
                origins.append("a tenth of the training images")
            splits.append(f"{split}: {' and '.join(origins) or 'the images that are not held out'}")
        classes = f"{len(self.classes):,} classes: {_some(self.classes)}." if self.classes else "No classes."
        return [f"Splits: {'as published' if self.published else '; '.join(splits)}.", classes]

    def shape(self, data: Data) -> tuple[int, int, int]:
        """As the params say. Failing that, the size that most images have if it is small, else 64 x 64."""
        size = data.sides
        if size is None:
            size, count = next(iter(self.sizes.most_common(1)), ((0, 0), 0))
            if 2 * count <= self.sizes.total() or not 2 <= min(size) <= max(size) <= LARGEST_KEPT_SIDE:
                size = (FALLBACK_SIDE, FALLBACK_SIDE)
        return (data.channels or (3 if self.colour else 1), *size)

    def split_by_content(self, digest: int) -> str:
        """A tenth each for validation and test, unless the source brings its own."""
        split = {0: "validation", 1: "test"}.get(digest % 10, "train")
        return "train" if split in self.given_splits else split


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - NAMES_SHOWN:,} more" if len(names) > NAMES_SHOWN else ""
    return ", ".join(names[:NAMES_SHOWN]) + more
