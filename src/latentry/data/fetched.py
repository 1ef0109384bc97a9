"""The fetched store holds every image, decoded once to one shape, with a row for each image or unreadable file.

images.npy is uint8 (rows, C, H, W); rows.npy has the facts of ROW; paths.jsonl has a name on each line; about.json
has the class names and statuses that the rows' codes stand for. Any crops and masks are as crops.py has them, and
any captions are in captions.jsonl.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from unicodedata import category

import numpy as np

from latentry import fileio
from latentry.config.schema import Resize
from latentry.console import progress
from latentry.data.crops import FILES as CROP_FILES
from latentry.data.crops import MASK_FILES, Crops, crops_writer
from latentry.data.decoding import read_for_store
from latentry.data.good import good_classes
from latentry.data.npy import npy_writer
from latentry.data.preprocessing import Preprocessing
from latentry.data.reuse import Reuse
from latentry.data.seen import UNKNOWN
from latentry.data.source import SPLITS, Source
from latentry.errors import UserError
from latentry.fileio import pixel_digest

FILES = ("about.json", "images.npy", "rows.npy", "paths.jsonl", "captions.jsonl", *CROP_FILES, *MASK_FILES)
JOINERS = "\N{ZERO WIDTH NON-JOINER}\N{ZERO WIDTH JOINER}"
ROW = np.dtype(
    [
        *(("status", "u1"), ("split", "i1"), ("label", "i4"), ("digest", "i8"), ("low", "u1"), ("high", "u1")),
        ("content", "i8"),  # the digest before resizing, which release 0.3.0 did not store
    ]
)


def write_fetched(
    source: Source,
    preprocessing: Preprocessing,
    folder: Path,
    crops: int = 0,
    reuse: Reuse | None = None,
    good: Sequence[str] | str | None = None,
) -> None:
    if source.ambiguity:
        raise UserError(f"The layout is ambiguous: {printable(source.ambiguity)}")
    folder.mkdir(parents=True, exist_ok=True)
    for file in FILES:  # not written over, since `reuse` may be reading them
        (folder / file).unlink(missing_ok=True)
    preprocessing = replace(preprocessing, bit_depth=preprocessing.bit_depth or source.peak.bit_depth)
    shape, captioned = preprocessing.shape, False
    masked = SPLITS[1:] if good is None else SPLITS  # a defect among the training images is moved to test
    classes, statuses = {name: code for code, name in enumerate(source.classes)}, {"ok": 0}
    with (
        npy_writer(folder / "images.npy", np.uint8, (source.count, *shape)) as add_image,
        npy_writer(folder / "rows.npy", ROW, (source.count,)) as add_row,
        crops_writer(folder, shape) as add_crops,
        crops_writer(folder, (1, *shape[1:]), MASK_FILES) as add_masks,
        (folder / "paths.jsonl").open("w", encoding="ascii") as paths,
        (folder / "captions.jsonl").open("w", encoding="ascii") as captions,
        progress("Decoding", total=source.count, unit=" images") as bar,
    ):
        for row, decoded in enumerate(read_for_store(source, preprocessing, crops, masked, reuse)):
            item, status, pixels, name, cut, content, _, mask = decoded
            split = SPLITS.index(name) if name else -1
            code = statuses.setdefault(status, len(statuses))
            add_row(
                (code, split, classes.get(item.label, -1), pixel_digest(pixels), pixels.min(), pixels.max(), content)
            )
            add_image(pixels)
            add_crops(row, cut)
            paths.write(json.dumps(printable(item.path)) + "\n")
            captions.write(json.dumps(item.caption) + "\n")
            captioned |= bool(item.caption)
            if mask is not None:
                add_masks(row, mask[None])
            bar.update()
    if not captioned:
        (folder / "captions.jsonl").unlink()
    about = {
        "classes": list(map(printable, classes)),
        "statuses": list(statuses),
        "published": source.published,
        "bit_depth": preprocessing.bit_depth,
        "resize": preprocessing.resize,
        "alpha": preprocessing.alpha,
        "masks": {printable(mask): printable(image) for mask, image in source.masks.items()},
    }
    if good is not None:
        rows, names = np.load(folder / "rows.npy", "r"), list(map(printable, classes))
        trained = np.unique(rows["label"][(rows["split"] == 0) & (rows["label"] >= 0)])
        about["good"] = good_classes(good, names, [names[label] for label in trained])
    fileio.write_json(folder / "about.json", about)


def printable(name: str) -> str:
    """Spell out control characters and undecodable bytes in `name`, so that it cannot steer a terminal.

    Spaces and joiners stay, since ordinary names have them: macOS puts a narrow space in that of a screenshot.
    """
    if name.isprintable():
        return name
    return "".join(c if c.isprintable() or category(c) == "Zs" or c in JOINERS else ascii(c)[1:-1] for c in name)


@dataclass(frozen=True)
class Fetched:
    folder: Path
    images: np.ndarray
    rows: np.ndarray
    classes: list[str]
    statuses: list[str]
    published: bool = False
    bit_depth: int | None = None  # at which 16-bit images were read
    masks: dict[str, str] = field(default_factory=dict)  # by the path of each mask, its image's
    resize: Resize = "crop"
    alpha: bool = False
    good: list[str] | None = None  # with `data.good`: the classes that are not defects

    @classmethod
    def open(cls, folder: Path) -> "Fetched":
        about = fileio.read_json(folder / "about.json")
        return cls(folder, np.load(folder / "images.npy", "r"), np.load(folder / "rows.npy", "r"), **about)

    @property
    def crops(self) -> Crops | None:
        return Crops.open(self.folder)

    def masks_of(self, rows: np.ndarray) -> Iterator[np.ndarray] | None:
        """Yield the mask (H, W) of each of `rows`, which is zero where there is none. If none has one, return None."""
        if not (masks := Crops.open(self.folder, MASK_FILES)) or np.array_equal(*(bounds := masks.bounds(rows))):
            return None
        blank = np.zeros(masks.images.shape[2:], np.uint8)
        return (masks.images[start, 0] if stop > start else blank for start, stop in zip(*bounds, strict=True))

    def captions(self) -> list[str]:
        """Return each row's caption, or an empty list if no image has one."""
        return list(_lines(file)) if (file := self.folder / "captions.jsonl").exists() else []

    def columns(self, rows: np.ndarray | slice = slice(None)) -> dict[str, np.ndarray]:
        """Return some rows as the named columns that `Prepared.split` has."""
        chosen = self.rows[rows]
        contents = chosen["content"] if "content" in (chosen.dtype.names or ()) else np.full(len(chosen), UNKNOWN)
        return {
            "images": self.images[rows],
            "labels": chosen["label"],
            "digests": chosen["digest"],
            "contents": contents,
        }

    def paths_of(self, rows: Iterable[int]) -> dict[int, str]:
        wanted = set(rows)
        return {row: path for row, path in enumerate(self.paths()) if row in wanted}

    def paths(self) -> Iterator[str]:
        return _lines(self.folder / "paths.jsonl")


def _lines(file: Path) -> Iterator[str]:
    with file.open(encoding="ascii") as lines:
        yield from map(json.loads, lines)


def inert(text: str, prefix: str) -> str:
    """Put `prefix` before text that a spreadsheet would run as a formula."""
    return prefix + text if text.lstrip().startswith(("=", "+", "-", "@")) else text
