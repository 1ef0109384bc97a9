"""Turn a source's records into a `Source`. A first pass reads only headers, and the items decode in a later one."""

import hashlib
import io
import math
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice, zip_longest
from operator import itemgetter
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeVar

import numpy as np
from PIL import Image

from latentry import fileio
from latentry.config.imports import reported
from latentry.config.schema import MAX_CHANNELS
from latentry.console import progress
from latentry.data.groups import with_groups
from latentry.data.images import FORMAT_NAMES, decode, header_of, read_header
from latentry.data.layout import Layout, read_layout, split_of
from latentry.data.masks import find_masks, union
from latentry.data.samples import BANDS, Header, Samples, is_alpha
from latentry.data.selection import Selection
from latentry.data.source import NO_CLASS, Facts, Item, Peak, Source
from latentry.data.statuses import (
    BY_SUFFIX,
    MASK,
    RAW,
    RAW_WITH_IMAGE,
    Unreadable,
    is_named_as_image,
    may_hold_image,
    refuse,
    suffix,
)
from latentry.errors import UserError

SAMPLED = 16  # images that tell whether a set's fourth channel is transparency
THREADS = min(os.cpu_count() or 1, 8)  # that decode during the survey

# As sources/base.py describes it. A built-in source's `image` may also be a function that opens a file, and its `shard`
# is shown before its `path`.
Record = Mapping[str, Any]
SEVERAL = (list, tuple, dict)
Used = TypeVar("Used")
IMAGE_TYPES = (bytes, str, Path, np.ndarray, Image.Image, partial)


class Entry(NamedTuple):
    """An entry holds all of a record but its image, as text."""

    path: str
    label: str
    split: str
    shard: str
    group: str
    caption: str

    @property
    def name(self) -> str:
        return f"{self.shard}/{self.path}" if self.shard else self.path


def source_of_records(
    records: Iterable[Record], where: str, selection: Selection | None = None, facts: dict[str, Facts] | None = None
) -> Source:
    """Survey `records`, which `where` names in messages. They are iterated again when the items are.

    A file whose path is in `facts` is not opened, and those that are opened are added to it.
    """

    def selected() -> Iterator[tuple[Entry, Any]]:
        for entry, image in _entries(records, where):
            if not (selection and selection.exclude and selection.excludes(entry.name)):
                yield entry, image

    entries, faults, found, sixteen_bit = _survey(selected(), facts)
    bands: set[int] = set()  # the rows whose fourth channel is no transparency

    def readers(rows: Collection[int]) -> Iterator[tuple[int, Callable[[], np.ndarray | Samples]]]:
        for row, (entry, again) in enumerate(zip_longest(entries, selected()) if rows else ()):
            if again is None or again[0] != entry:
                raise UserError(f"{where} gave another record {row:,} when read again. Yield the same ones each time.")
            if row in rows:
                read = partial(_read, again[1], entry.path, row in bands)
                yield row, partial(refuse, faults[row]) if row in faults else read

    four = [row for row, one in found.items() if one.channels == 4]
    if four and not _are_rgba(one for _, one in _decoded(readers(set(four[:: math.ceil(len(four) / SAMPLED)])))):
        bands.update(four)
    for row, values in progress("Looking at 16-bit images", _decoded(readers(sixteen_bit)), len(sixteen_bit)):
        peak = Peak.of(values.colours, entries[row].name) if isinstance(values, Samples) else None
        found[row] = found[row]._replace(peak=peak)
    if facts is not None:
        facts |= {entries[row].path: one for row, one in found.items()}
    masks = find_masks({row: entries[row].path for row in found}, lambda rows: _values(_decoded(readers(rows))))
    masks_of = defaultdict(list)
    for row, read in readers(masks.image_of):
        masks_of[masks.image_of[row]].append(read)
    faults |= dict.fromkeys(masks.image_of, MASK)
    rows = {row for row, entry in enumerate(entries) if row not in faults or _has_row(entry, faults[row])}
    # A stray video or archive has a row, but no say in which folders are classes or splits.
    images = [row for row in sorted(rows - set(masks.image_of)) if row in found or is_named_as_image(entries[row].path)]
    if not found:
        counts = Counter(faults[row] for row in sorted(rows)).most_common(3)
        has = "It has " + ", ".join(f"{count:,} ({status})" for status, count in counts) + ". "
        fix = f"{has}Save the images as grey or RGB PNG files, or give another path." if rows else "Check the path."
        raise UserError(f"{where} holds no images that can be read ({FORMAT_NAMES}). {fix}")
    layout = _layout([entries[row] for row in images], where)
    places = dict(zip(images, zip(layout.labels, layout.splits, strict=True), strict=True))
    used = {row: one for row, one in found.items() if row not in faults}

    def items() -> Iterator[Item]:
        for row, read in readers(rows):
            entry, (label, split) = entries[row], places.get(row, ("", ""))
            mask = partial(union, masks_of[row]) if row in masks_of else None
            yield Item(entry.name, read, label, split, entry.group if row in used else "", entry.caption, mask)

    source = Source(
        items(),
        len(rows),
        Counter(one.size for one in used.values()),
        Counter(3 if one.channels == 4 and row not in bands else one.channels for row, one in used.items()),
        classes=tuple(sorted(set(layout.labels) - {""})),
        encoded=True,
        peak=Peak.over(one.peak for one in used.values() if one.peak),
        masks={entries[row].name: "" if of is None else entries[of].name for row, of in masks.image_of.items()},
    )
    source = replace(layout, ambiguity=masks.ambiguity or layout.ambiguity).applied_to(source)
    return with_groups(source, ((entries[row].group, places[row][1]) for row in used))


def _are_rgba(images: Iterable[np.ndarray | Samples]) -> bool:
    """Say whether some images of four channels are all stored as RGBA, and look it."""
    pixels = [
        one.values[::4, ::4].reshape(-1, 4) if isinstance(one, Samples) and one.has_alpha else None for one in images
    ]
    rgba = [some for some in pixels if some is not None]
    return 0 < len(rgba) == len(pixels) and is_alpha(np.concatenate(rgba))


def image_source(name: str) -> Source:
    """Return the source whose only item is one image file, readable or not."""
    try:
        return source_of_records([{"path": name, "image": name}], name)
    except UserError:
        return Source([Item(name, partial(_read, name, name))], 1, Counter(), Counter())


def records_digest(records: Iterable[Record], where: str) -> str:
    """Hash every record, for a source that does not say which files it depends on."""
    content = hashlib.sha256()
    for entry, image in _entries(records, where):
        if isinstance(image, str | Path):
            image = Path(image).is_file() and fileio.file_digest(Path(image))
        elif isinstance(image, np.ndarray | Image.Image):
            image = repr((pixels := np.asarray(image)).shape).encode() + pixels.tobytes()
        content.update(repr((entry, hashlib.sha256(image).digest() if isinstance(image, bytes) else image)).encode())
    return content.hexdigest()


def open_file(name: str | Path) -> IO[bytes]:
    if os.path.isfile(name):  # noqa: PTH113  (pathlib is slow). Opening a pipe would wait for ever
        return open(name, "rb")  # noqa: PTH123
    path = Path(name)
    raise Unreadable("not a regular file" if path.exists() else "dead link" if path.is_symlink() else "no such file")


def _entries(records: Iterable[Record], where: str) -> Iterator[tuple[Entry, Any]]:
    """Check each record, and yield its entry and its image."""
    with reported(where):
        for row, record in enumerate(records):
            image = record.get("image") if (type(record) is dict or isinstance(record, Mapping)) else None
            if not isinstance(image, IMAGE_TYPES):
                raise UserError(
                    f"Record {row:,} of {where} has no image. Yield a dict whose `image` is a file's bytes or path, "
                    "or an array."
                )
            if isinstance(image, np.ndarray) and (
                image.dtype != np.uint8
                or image.ndim not in (2, 3)
                or not image.size
                or image.shape[2:] > (MAX_CHANNELS,)
            ):
                raise UserError(
                    f"Record {row:,} of {where} is {image.dtype} {image.shape}. "
                    f"Give uint8 (H, W) or (H, W, C), with at most {MAX_CHANNELS} channels."
                )
            if isinstance(record.get("label"), SEVERAL):
                raise UserError(f"Record {row:,} of {where} has several labels. Give each image one name or number.")
            values = [record.get("path", image if isinstance(image, str | Path) else row)]
            values += map(record.get, Entry._fields[1:])
            texts = ["" if value is None else value if type(value) is str else _text(value) for value in values]
            yield Entry(*texts), image


def _text(value: Any) -> str:
    """Return a record's value as text. Of several captions, as COCO has, this is the first."""
    if isinstance(value, list | tuple):
        return _text(value[0]) if value else ""
    return "" if value is None else str(value)


def _survey(
    images: Iterable[tuple[Entry, Any]], facts: dict[str, Facts] | None
) -> tuple[list[Entry], dict[int, str], dict[int, Facts], set[int]]:
    """Return the entries, and by row: why a file is unreadable, or its facts, and whether its peak is still unknown."""
    entries, faults, found, sixteen_bit = [], {}, {}, set()
    for row, (entry, image) in enumerate(progress("Looking at files", images, unit=" files")):
        entries.append(entry)
        if facts and entry.path in facts:
            found[row] = facts[entry.path]
        else:
            try:
                size, channels, deep = _with_header(image, entry.path, itemgetter(0, 1, 2))
                found[row] = Facts(size, channels, None)
                if deep:
                    sixteen_bit.add(row)
            except Unreadable as fault:
                faults[row] = str(fault)
    if raw := [row for row, status in faults.items() if status == RAW]:
        stems = {entries[row].name.rpartition(".")[0] for row in found}
        faults |= {row: RAW_WITH_IMAGE for row in raw if entries[row].name.rpartition(".")[0] in stems}
    return entries, faults, found, sixteen_bit


def _has_row(entry: Entry, status: str) -> bool:
    """Say whether an unreadable record is in the manifest. One that has a number for a path was meant as an image."""
    return entry.path.isdecimal() or may_hold_image(entry.path, status)


def _layout(entries: list[Entry], where: str) -> Layout:
    """Take labels and splits from the records that give them, and otherwise from their paths."""
    layout = read_layout([entry.path for entry in entries])
    named = {entry.split: split_of(entry.split) for entry in entries}
    if unknown := next((entry for entry in entries if entry.split and not named[entry.split]), None):
        raise UserError(f"In {where}, {unknown.name} has the split {unknown.split!r}. Write train, validation or test.")
    if len(set(named.values())) > 1:  # images that are all of one split are divided like any others
        splits = [named[entry.split] or split for entry, split in zip(entries, layout.splits, strict=True)]
        given = set(splits) & set(named.values()) - {""}
        layout = Layout(
            layout.labels,
            ["" if split == "train" else split for split in splits],
            frozenset(layout.given & set(splits) | given - {"train"}),
            layout.origins | {split: ["the source"] for split in given},
            layout.ambiguity if "" in named else "",
        )
    if any(entry.label for entry in entries):
        labels = [
            entry.label or ("" if split else NO_CLASS) for entry, split in zip(entries, layout.splits, strict=True)
        ]
        layout = replace(layout, labels=labels)
    return layout


def _with_header(image: Any, name: str, use: Callable[[Header], Used]) -> Used:
    """Open an image, and return what `use` makes of its header."""
    if isinstance(image, np.ndarray | Image.Image):
        return use(header_of(image))
    status = BY_SUFFIX.get(suffix(name))
    if status == RAW:  # most are TIFF files whose first image is only a preview
        raise Unreadable(RAW)
    try:
        opened = io.BytesIO(image) if isinstance(image, bytes) else image() if callable(image) else open_file(image)
        with opened as file:
            return use(read_header(file))
    except Unreadable as fault:
        raise Unreadable(status if status and str(fault) != "dead link" else str(fault)) from None
    except PermissionError:
        raise Unreadable("no permission to read") from None
    except OSError:
        raise Unreadable("unreadable") from None


def _read(image: Any, name: str, bands: bool = False) -> np.ndarray | Samples:
    found = _with_header(image, name, decode)
    return replace(found, mode=BANDS) if bands and isinstance(found, Samples) else found


def _decoded(
    readers: Iterator[tuple[int, Callable[[], np.ndarray | Samples]]],
) -> Iterator[tuple[int, np.ndarray | Samples]]:
    """Decode some rows on several threads, skipping any that are damaged: their items will say so."""
    with ThreadPoolExecutor(THREADS) as pool:
        while some := [(row, pool.submit(read)) for row, read in islice(readers, 2 * THREADS)]:
            for row, future in some:
                with suppress(Unreadable):
                    yield row, future.result()


def _values(decoded: Iterable[tuple[int, np.ndarray | Samples]]) -> Iterator[tuple[int, np.ndarray]]:
    return ((row, one.values if isinstance(one, Samples) else one) for row, one in decoded)
