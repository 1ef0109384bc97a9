"""Find the masks that inspection and segmentation sets ship beside their images.

A mask is named as one, by its folder (`ground_truth/`, `masks/`) or its own name (`7_mask.png`), and is flat: most of
its pixels equal their neighbours. So a class of photographs that is called `mask` is left alone.
"""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from statistics import median
from typing import NamedTuple

import numpy as np

from latentry.data.layout import words
from latentry.data.samples import Samples

FOLDER = re.compile(r"mask|ground ?truth|annotation|segmentation|trimap|\bgt\b|^(label|seg)s?$")
WORD = "(?:mask(?:s|label)?|gt|seg|segmentation|label)"
AFFIX = re.compile(rf"[-_. ]{WORD}(?:[-_ ]?\d)?$|^{WORD}[-_]")
FLAT_SHARE = 0.7  # of a mask's pixels, at least this many equal the next to their right
JPEG_NOISE = 100  # in a mask whose marks are white, darker pixels than this are unmarked
SAMPLED = 5  # of each folder's files


class Masks(NamedTuple):
    image_of: dict[int, int | None]  # by the row of each mask, that of its image
    ambiguity: str = ""


def find_masks(names: dict[int, str], decode: Callable[[set[int]], Iterable[tuple[int, np.ndarray]]]) -> Masks:
    """Pair masks with their images. `names` are by row, and `decode` yields the pixels (H, W, C) of some rows."""
    groups = _named_as_masks(names)
    sampled = {row for rows in groups.values() for row in rows[:SAMPLED]}
    flatness = {row: np.mean((pixels[:, 1:] == pixels[:, :-1]).all(2)) for row, pixels in decode(sampled)}
    groups = {
        group: rows
        for group, rows in groups.items()
        if median(flatness.get(row, 0) for row in rows[:SAMPLED]) >= FLAT_SHARE
    }
    masks = {row for rows in groups.values() for row in rows}
    if len(masks) in (0, len(names)):  # a set of nothing but masks is a source like any other
        return Masks({})
    images = defaultdict(list)
    for row, name in names.items():
        if row not in masks:
            images[_stem(name)].append(row)
    image_of: dict[int, int | None] = {}
    for (folder, by_folder), rows in groups.items():
        found = {row: _image_of(names[row], images, names) for row in rows}
        paired = {row: image for row, image in found.items() if image is not None}
        if 2 * len(paired) > len(rows):
            image_of |= found
        elif by_folder:
            return Masks(
                {},
                f"{folder}/ seems to hold masks, but their names do not tell of which images. If they are masks, add "
                "the folder to data.exclude. If they are images to train on, rename the folder.",
            )
        else:  # such as a drawing called face_with_mask.png
            image_of |= paired
    return Masks(image_of)


def union(readers: list[Callable[[], np.ndarray | Samples]]) -> np.ndarray:
    """Read an image's masks as one, uint8 (H, W, 1), which is 255 wherever any of them marks a pixel."""
    marked = []
    for read in readers:
        values = (found.colours if isinstance(found := read(), Samples) else found).max(2, keepdims=True)
        marked.append(values > (JPEG_NOISE if values.max() > 2 * JPEG_NOISE else 0))
    return np.any([one for one in marked if one.shape == marked[0].shape], 0).astype(np.uint8) * 255


def _named_as_masks(names: dict[int, str]) -> dict[tuple[str, bool], list[int]]:
    """Group the rows that are named as masks by their folder, and by whether it is the folder's name that says so."""
    folders = {name.rpartition("/")[0] for name in names.values()}
    top = len(os.path.commonprefix([folder.split("/") for folder in folders]))  # noqa: RUF071  (lists, not strings)
    named = {one for one in folders if any(FOLDER.search(" ".join(words(part))) for part in one.split("/")[top:])}
    groups = defaultdict(list)
    for row, name in names.items():
        if (folder := name.rpartition("/")[0]) in named or AFFIX.search(_stem(name)):
            groups[folder, folder in named].append(row)
    return groups


def _image_of(mask: str, images: dict[str, list[int]], names: dict[int, str]) -> int | None:
    """Of the images with a mask's stem, return the one that shares the most folder names with it, if just one does."""
    folders = set(mask.split("/")[:-1])
    rows = images.get(_stem(mask)) or images.get(AFFIX.sub("", _stem(mask)), [])
    shared = [len(folders.intersection(names[row].split("/")[:-1])) for row in rows]
    return rows[shared.index(max(shared))] if rows and shared.count(max(shared)) == 1 else None


def _stem(name: str) -> str:
    return name.rpartition("/")[2].rsplit(".", 1)[0].lower()
