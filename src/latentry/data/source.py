"""What every kind of source gives: a stream of items, and enough of a look ahead to choose one shape for them."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from latentry.params.schema import Data

SPLITS = ("train", "validation", "test")
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
NO_CLASS = "(none)"  # for the odd file beside the class folders
LARGEST_KEPT_SIDE, FALLBACK_SIDE = 128, 64


class Item(NamedTuple):
    path: str
    read: Callable[[], np.ndarray]  # uint8 (H, W, C), or raises pictures.Unreadable
    label: str = ""
    split: str = ""  # empty: the content decides


@dataclass(frozen=True)
class Source:
    items: Iterable[Item]
    count: int
    sizes: Counter[tuple[int, int]]  # images by (height, width)
    colour: bool
    given_splits: frozenset[str] = frozenset()
    classes: tuple[str, ...] = ()
    encoded: bool = False  # reading an item is worth a thread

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
