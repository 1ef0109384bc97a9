"""The fetched store holds every image, decoded once to one shape, with a row for each image or unreadable file.

images.npy is uint8 (rows, C, H, W); rows.npy has the facts of ROW; paths.jsonl has a name on each line; about.json
has the class names and statuses that the rows' codes stand for. Any crops are as crops.py has them.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np

from latentry import fileio
from latentry.config.schema import Shape
from latentry.data.crops import FILES as CROP_FILES
from latentry.data.crops import Crops, crops_writer
from latentry.data.images import OWN_SIZE, cut_crops, digest, fit
from latentry.data.npy import npy_writer
from latentry.data.records import WORKERS
from latentry.data.reuse import Reuse
from latentry.data.samples import Samples
from latentry.data.seen import UNKNOWN
from latentry.data.source import SPLITS, Decoded, Item, Source
from latentry.data.statuses import Unreadable
from latentry.errors import UserError

FILES = ("about.json", "images.npy", "rows.npy", "paths.jsonl", *CROP_FILES)
ROW = np.dtype(
    [
        *(("status", "u1"), ("split", "i1"), ("label", "i4"), ("digest", "i8"), ("low", "u1"), ("high", "u1")),
        ("content", "i8"),  # the digest before resizing, which release 0.3.0 did not store
    ]
)


def read_items(
    source: Source, shape: Shape, bit_depth: int | None = None, crops: int = 0, reuse: Reuse | None = None
) -> Iterator[Decoded]:
    """Decode each item in order, with up to `crops` crops of a training image.

    16-bit images are read at `bit_depth`, or else at the depth that the source's data fills.
    """
    bit_depth = bit_depth or source.peak.bit_depth or 16

    def read(item: Item) -> Decoded:
        try:
            pixels = item.read()
        except Unreadable as fault:
            return Decoded(item, str(fault), np.zeros(shape, np.uint8), "", np.zeros((0, *shape), np.uint8))
        if isinstance(pixels, Samples):
            content = _digest_at_any_depth(pixels)
            pixels = pixels.levels(bit_depth)
        else:
            content = digest(pixels)
        split = item.split or source.split_by_content(content)
        cut = cut_crops(pixels, shape, crops if split == "train" else 0, content)
        return Decoded(item, "ok", fit(pixels, shape), split, cut, content)

    items, settings = iter(source.items), (shape, bit_depth, crops)
    at_once = 1 if shape[1:] == OWN_SIZE else max(16 // (1 + crops), 2) * WORKERS
    with ThreadPoolExecutor(WORKERS) as pool:
        while some := list(islice(items, at_once)):
            found = [reuse.find(item, source, settings) if reuse else None for item in some]
            new = [item for item, earlier in zip(some, found, strict=True) if not earlier]
            decoded = (pool.map if source.encoded else map)(read, new)
            for one in found:
                if not one:
                    one = next(decoded)
                    if reuse:
                        reuse.note(one, settings)
                yield one


def _digest_at_any_depth(samples: Samples) -> int:
    """Digest a 16-bit image at a depth of its own, so that the set's depth cannot move it to another split."""
    brightest = samples.colours.max()
    return digest(samples.levels(8 if brightest < 1 << 8 else 10 if brightest < 1 << 10 else 16))


def write_fetched(
    source: Source,
    shape: Shape,
    folder: Path,
    advance: Callable[[int], object] = int,
    bit_depth: int | None = None,
    crops: int = 0,
    reuse: Reuse | None = None,
) -> None:
    if source.ambiguity:
        raise UserError(f"The layout is ambiguous: {printable(source.ambiguity)}")
    folder.mkdir(parents=True, exist_ok=True)
    for file in FILES:  # not written over, since `reuse` may be reading them
        (folder / file).unlink(missing_ok=True)
    bit_depth = bit_depth or source.peak.bit_depth
    classes, statuses = {name: code for code, name in enumerate(source.classes)}, {"ok": 0}
    with (
        npy_writer(folder / "images.npy", np.uint8, (source.count, *shape)) as add_image,
        npy_writer(folder / "rows.npy", ROW, (source.count,)) as add_row,
        crops_writer(folder, shape) as add_crops,
        (folder / "paths.jsonl").open("w", encoding="ascii") as paths,
    ):
        for row, decoded in enumerate(read_items(source, shape, bit_depth, crops, reuse)):
            item, status, pixels, name, cut, content = decoded
            split = SPLITS.index(name) if name else -1
            code = statuses.setdefault(status, len(statuses))
            add_row((code, split, classes.get(item.label, -1), digest(pixels), pixels.min(), pixels.max(), content))
            add_image(pixels)
            add_crops(row, cut)
            paths.write(json.dumps(printable(item.path)) + "\n")
            advance(1)
    about = {
        "classes": list(map(printable, classes)),
        "statuses": list(statuses),
        "published": source.published,
        "bit_depth": bit_depth,
        "masks": {printable(mask): printable(image) for mask, image in source.masks.items()},
    }
    fileio.write_json(folder / "about.json", about)


def printable(name: str) -> str:
    """Spell out control characters and undecodable bytes in `name`, so that it cannot steer a terminal."""
    return name if name.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in name)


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

    @classmethod
    def open(cls, folder: Path) -> "Fetched":
        about = fileio.read_json(folder / "about.json")
        return cls(folder, np.load(folder / "images.npy", "r"), np.load(folder / "rows.npy", "r"), **about)

    @property
    def crops(self) -> Crops | None:
        return Crops.open(self.folder)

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
        with (self.folder / "paths.jsonl").open(encoding="ascii") as lines:
            yield from map(json.loads, lines)
