"""Read arrays of images, from memory or an .npy or .npz file. Files are mapped, and never unpickled."""

import shutil
import tempfile
import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from latentry.config.schema import MAX_CHANNELS
from latentry.data import archives
from latentry.data.layout import read_keys, split_of, words
from latentry.data.samples import BANDS, Samples, is_alpha
from latentry.data.source import Item, Peak, Source
from latentry.data.sources.base import PathReader
from latentry.errors import UserError

LABEL_WORDS = {"y", "label", "labels", "target", "targets"}


class Array(PathReader):
    suffixes = (".npy", ".npz")

    def as_source(self, stack: ExitStack) -> Source:
        arrays, skipped = _map_arrays(self.path, stack)
        notes = [
            f"`{key}` in {self.path.name} holds Python objects, which are never unpickled, so it was not read."
            for key in skipped
        ]
        if notes and not any(array.ndim in (3, 4) for array in arrays.values()):
            raise UserError(f"{notes[0]} Save the images as a plain array.")
        source = source_from_arrays(arrays, self.path.name)
        return replace(source, notes=(*source.notes, *notes))


def source_from_array(images: ArrayLike, labels: ArrayLike | None = None) -> Source:
    """Return the source that `np.savez(file, images=images, labels=labels)` would give."""
    arrays = {"images": np.asarray(images)}
    if labels is not None:
        found = np.asarray(labels)
        arrays["labels"] = found = np.array(found.tolist()) if found.dtype == object else found  # as pandas has text
        if not arrays["images"].ndim or _labels(arrays, "images") is None:
            raise UserError(
                f"The labels are {found.dtype} {found.shape}, and the images {arrays['images'].shape}. "
                "Give one whole number or name for each image."
            )
    return source_from_arrays(arrays, "The input")


def source_from_arrays(arrays: Mapping[str, np.ndarray], name: str) -> Source:
    """Find images, splits and labels among arrays by their keys, as in an .npz. `name` stands for them in messages."""
    images = {key: array for key, array in arrays.items() if array.ndim in (3, 4) and array.size}
    if not images:
        found = ", ".join(f"{key} {array.shape}" for key, array in arrays.items()) or "nothing"
        raise UserError(f"{name} holds {found}. Save images as (N, H, W), (N, C, H, W) or (N, H, W, C).")
    if "images" in images:
        images = {key: images[key] for key in images if key == "images" or (split_of(key) and "images" in words(key))}
    layout = read_keys(list(images), [key for key, array in arrays.items() if array.ndim == 1])
    given = dict(zip(images, layout.splits, strict=True))
    if len(set(given.values())) < len(given):
        raise UserError(f"{name} has several arrays of images ({', '.join(images)}). Name the right one `images`.")
    images = {key: _channels_last(array, f"{name} ({key})") for key, array in images.items()}
    binary = min(array.min() for array in images.values()) == 0 and max(array.max() for array in images.values()) == 1
    labels = {key: _labels(arrays, key) for key in images}
    rgba = all(array.shape[3] == 4 and is_alpha(array[:: max(len(array) // 64, 1)]) for array in images.values())
    labelled = all(found is not None for found in labels.values())
    classes = np.unique(np.concatenate(list(labels.values()))) if labelled else ()

    def items() -> Iterator[Item]:
        for key, array in images.items():
            for row, image in enumerate(array):
                label = str(labels[key][row]) if labelled else ""  # type: ignore[index]
                yield Item(f"{key}[{row}]", partial(_read, image, binary, rgba), label, given[key])

    sizes = sum((Counter({array.shape[1:3]: len(array)}) for array in images.values()), Counter())
    channels = sum((Counter({3 if rgba else array.shape[3]: len(array)}) for array in images.values()), Counter())
    peak = Peak.over(
        Peak.of(image[..., :3] if rgba else image, f"{key}[{row}]")
        for key, array in images.items()
        if _sixteen_bit(array) and not binary
        for row, image in enumerate(array)
    )
    notes = (f"The fourth channel of {name} is read as transparency, which data.channels: 4 keeps.",) if rgba else ()
    source = Source(items(), sizes.total(), sizes, channels, classes=tuple(map(str, classes)), peak=peak, notes=notes)
    return layout.applied_to(source)


def _map_arrays(path: Path, stack: ExitStack) -> tuple[dict[str, np.ndarray], list[str]]:
    """Map a file's arrays by their keys, and list the keys of those that hold Python objects."""
    try:
        if not zipfile.is_zipfile(path):
            return {path.stem: np.asarray(np.lib.format.open_memmap(path, "r"))}, []
        archive, arrays, skipped = archives.open_archive(path, stack), {}, []
        unpacked = sum(member.file_size for member in archive.infolist())
        archives.refuse_huge_expansion(path, unpacked, "save it with np.savez, which does not compress")
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if unpacked > shutil.disk_usage(scratch).free:
            raise UserError(
                f"{path.name} unpacks to {unpacked >> 20:,} MiB, more than {scratch.parent} has free. "
                "Set TMPDIR to a folder with room, or save the images as .npy, which is read in place."
            )
        for number, member in enumerate(archive.infolist()):
            with (copy := scratch / str(number)).open("wb") as file:
                file.writelines(archives.member_chunks(archive, member))
            key = member.filename.removesuffix(".npy")
            if _holds_objects(copy):
                skipped.append(key)
            else:
                arrays[key] = np.asarray(np.lib.format.open_memmap(copy, "r"))
        return arrays, skipped
    except (ValueError, NotImplementedError, *archives.FAULTS) as error:
        if isinstance(error, OSError) and error.errno:  # the system's fault, such as a full disk; bz2's have no number
            raise
        raise UserError(
            f"{path.name} is cut short, or holds Python objects, which are never unpickled. Save plain arrays again."
        ) from None


def _holds_objects(path: Path) -> bool:
    with path.open("rb") as file:
        return np.lib.format.read_magic(file) == (1, 0) and np.lib.format.read_array_header_1_0(file)[2].hasobject


def _labels(arrays: Mapping[str, np.ndarray], key: str) -> np.ndarray | None:
    count = len(arrays[key])
    for name, array in arrays.items():
        fits = array.shape in ((count,), (count, 1)) and array.dtype.kind in "biuU"
        if fits and LABEL_WORDS & set(words(name)) and split_of(name) == split_of(key):
            return array.ravel()
    return None


def _channels_last(array: np.ndarray, name: str) -> np.ndarray:
    if array.dtype.kind not in "buif":
        raise UserError(f"{name} holds {array.dtype}. Save it as uint8 or uint16, or as floats from 0 to 1.")
    low, high = array.min(), array.max()
    if not (low >= 0 and high <= (1 if array.dtype.kind == "f" else 65535 if _sixteen_bit(array) else 255)):
        raise UserError(f"{name} runs from {low:g} to {high:g}. Save it as uint8 or uint16, or as floats from 0 to 1.")
    if array.ndim == 3:
        return array[..., None]
    return np.moveaxis(array, channel_axis(array.shape[1:], name) + 1, 3)


def channel_axis(shape: tuple[int, ...], name: str) -> int:
    """Return 0 for an image that is (C, H, W), or 2 for one that is (H, W, C)."""
    for usual in ((1, 3), (4,), range(1, MAX_CHANNELS + 1)):
        if (shape[0] in usual) != (shape[2] in usual):
            return 0 if shape[0] in usual else 2
    if max(shape) <= MAX_CHANNELS and (shape[1] == shape[2]) != (shape[0] == shape[1]):  # tiny square images
        return 0 if shape[1] == shape[2] else 2
    raise UserError(
        f"{name} has images of shape {shape}: just one of the first and last axes must be their 1 to {MAX_CHANNELS} "
        "channels."
    )


def _sixteen_bit(array: np.ndarray) -> bool:
    return array.dtype.kind in "iu" and array.itemsize == 2


def _read(image: np.ndarray, binary: bool, rgba: bool) -> np.ndarray | Samples:
    """Convert one image's values. In a `binary` set they run from 0 to 1, whatever their type, and 1 is white."""
    if _sixteen_bit(image) and not binary:
        return Samples(image, "RGBA" if rgba else {1: "L", 3: "RGB"}.get(image.shape[2], BANDS))
    if image.dtype.kind in "bf" or binary:
        image = np.rint(image.astype(np.float32) * 255)
    image = image.astype(np.uint8, copy=False)
    return Samples(image, "RGBA", 255) if rgba else image
