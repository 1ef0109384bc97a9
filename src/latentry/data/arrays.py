"""An .npy or .npz file as a source. Arrays are mapped, never loaded whole, and never unpickled."""

import shutil
import tempfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from latentry.data.layout import read_keys, split_of, words
from latentry.data.pictures import decode
from latentry.data.source import Item, Source
from latentry.errors import UserError

LABEL_WORDS = {"y", "label", "labels", "target", "targets"}


def array_source(path: Path, stack: ExitStack) -> Source:
    arrays = _map_arrays(path, stack)
    images = {key: array for key, array in arrays.items() if array.ndim in (3, 4) and array.size}
    if not images:
        found = ", ".join(f"{key} {array.shape}" for key, array in arrays.items()) or "nothing"
        raise UserError(f"{path.name} holds {found}. Save images as (N, H, W), (N, C, H, W) or (N, H, W, C).")
    if "images" in images:
        images = {key: images[key] for key in images if key == "images" or (split_of(key) and "images" in words(key))}
    layout = read_keys(list(images), [key for key, array in arrays.items() if array.ndim == 1])
    given = dict(zip(images, layout.splits, strict=True))
    if len(set(given.values())) < len(given):
        raise UserError(f"{path.name} has several arrays of images ({', '.join(images)}). Name the right one `images`.")
    images = {key: _channels_last(array, f"{path.name} ({key})") for key, array in images.items()}
    labels = {key: _labels(arrays, key) for key in images}
    labelled = all(found is not None for found in labels.values())
    classes = np.unique(np.concatenate(list(labels.values()))) if labelled else ()

    def items() -> Iterator[Item]:
        for key, array in images.items():
            for row, image in enumerate(array):
                label = str(labels[key][row]) if labelled else ""  # type: ignore[index]
                yield Item(f"{key}[{row}]", partial(_levels, image), label, given[key])

    sizes = sum((Counter({array.shape[1:3]: len(array)}) for array in images.values()), Counter())
    colour = any(array.shape[3] > 1 for array in images.values())
    return layout.applied_to(Source(items(), sizes.total(), sizes, colour, classes=tuple(map(str, classes))))


def _map_arrays(path: Path, stack: ExitStack) -> dict[str, np.ndarray]:
    try:
        if not zipfile.is_zipfile(path):
            return {path.stem: np.asarray(np.lib.format.open_memmap(path, "r"))}
        scratch, arrays = Path(stack.enter_context(tempfile.TemporaryDirectory())), {}
        with zipfile.ZipFile(path) as archive:
            for number, name in enumerate(archive.namelist()):
                with archive.open(name) as member, (scratch / str(number)).open("wb") as copy:
                    shutil.copyfileobj(member, copy)
                arrays[name.removesuffix(".npy")] = np.asarray(np.lib.format.open_memmap(scratch / str(number), "r"))
        return arrays
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
        raise UserError(
            f"{path.name} is cut short, or holds Python objects, which are never unpickled. Save plain arrays again."
        ) from None


def _labels(arrays: dict[str, np.ndarray], key: str) -> np.ndarray | None:
    count = len(arrays[key])
    for name, array in arrays.items():
        fits = array.shape in ((count,), (count, 1)) and array.dtype.kind in "biuU"
        if fits and LABEL_WORDS & set(words(name)) and split_of(name) == split_of(key):
            return array.ravel()
    return None


def _channels_last(array: np.ndarray, name: str) -> np.ndarray:
    if array.dtype.kind not in "buif":
        raise UserError(f"{name} holds {array.dtype}. Save it as uint8, or as floats from 0 to 1.")
    low, high = array.min(), array.max()
    if not (low >= 0 and high <= (1 if array.dtype.kind == "f" else 255)):
        raise UserError(f"{name} runs from {low:g} to {high:g}. Save it as uint8, or as floats from 0 to 1.")
    if array.ndim == 3:
        return array[..., None]
    first, last = array.shape[1] in (1, 3, 4), array.shape[3] in (1, 3, 4)
    if first == last:
        raise UserError(f"{name} has shape {array.shape}: just one of axes 1 and 3 must be its 1, 3 or 4 channels.")
    return array.transpose(0, 2, 3, 1) if first else array


def _levels(image: np.ndarray) -> np.ndarray:
    if image.dtype.kind in "bf":
        image = np.rint(image.astype(np.float32) * 255)
    image = image.astype(np.uint8, copy=False)
    return decode(Image.fromarray(image)) if image.shape[2] == 4 else image
