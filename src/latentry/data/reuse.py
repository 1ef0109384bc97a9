"""Take a folder's unchanged images from the previous fetched store, so that only new and edited files are decoded.

A file is known by its content, under any name. An index says what each file gave, with a checksum of its pixels and
crops and of the settings that made them. Whatever does not match is decoded again, so a stale store only costs time.
"""

import hashlib
import io
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from latentry import fileio
from latentry.data.crops import Crops
from latentry.data.source import Decoded, Facts, Item, Peak, Source, draw_split
from latentry.data.statuses import is_raw
from latentry.fileio import pixel_digest

DECODERS = ("pillow", "pillow-heif", "imagecodecs", "tifffile", "numpy")
ENTRY = np.dtype(
    [
        *(("file", "S64"), ("height", "i4"), ("width", "i4"), ("channels", "u1")),
        *(("peak", "i4"), ("dark", "?")),  # of a 16-bit image. For any other, the peak is -1
        *(("content", "i8"), ("digest", "i8"), ("checksum", "i8")),  # the digests at its own size, and as it is stored
    ]
)


class Reuse:
    def __init__(self, source: Path, files: dict[str, str | bool], store: Path, index: Path) -> None:
        """Match `files`, the SHA-256 of each file in `source`, against the earlier `store` and the folder `index`."""
        self.source, self.files = source, files
        code = map(fileio.file_digest, sorted(Path(__file__).parent.glob("*.py")))
        self.index = index / f"{fileio.digest([*code, *map(version, DECODERS)])}.npy"
        self.entries: list[tuple[Any, ...]] = []
        self.earlier: dict[str, tuple[Any, ...]] = {}
        self.rows: dict[int, int] = {}
        self.count = 0  # of the images that were not decoded
        with suppress(OSError, ValueError, EOFError):
            by_content = {entry[0].decode(): entry for entry in np.load(self.index).tolist()}
            self.earlier = {
                name: by_content[file] for name, file in files.items() if file in by_content and not is_raw(name)
            }
            self.images, self.crops = np.asarray(np.load(store / "images.npy", "r")), Crops.open(store)
            digests = np.load(store / "rows.npy")["digest"][: len(self.images)]
            self.rows = {stored: row for row, stored in enumerate(digests.tolist())}
        self.facts = {
            name: Facts((height, width), channels, Peak(peak, name, 1, int(dark)) if peak >= 0 else None)
            for name, (_, height, width, channels, peak, dark, *_) in self.earlier.items()
        }

    def find(self, item: Item, source: Source, settings: tuple[Any, ...]) -> Decoded | None:
        """Return what decoding `item` with `settings` would give, if the store has it."""
        if item.path not in self.earlier or item.path in source.masks or item.mask:
            return None
        content, stored, checksum = self.earlier[item.path][-3:]
        if (row := self.rows.get(stored)) is None:
            return None
        split, crops = source.split_of(item) or draw_split(content, source.given_splits), self.images[:0]
        if self.crops and split == "train":
            crops = self.crops.images[slice(*self.crops.bounds(np.array(row)))]
        found = Decoded(item, "ok", self.images[row], split, crops, content)
        if _checksum(found, settings) != checksum:
            return None
        self.entries.append(self.earlier[item.path])
        self.count += 1
        return found

    def note(self, decoded: Decoded, settings: tuple[Any, ...]) -> None:
        """Remember a decoded file for the next time, unless the file was changed while it waited its turn."""
        name = decoded.item.path
        with suppress(OSError):
            if decoded.status == "ok" and fileio.file_digest(self.source / name) == self.files.get(name):
                size, channels, peak = self.facts[name]
                entry = (self.files[name], *size, channels, *((peak.value, peak.dark_images) if peak else (-1, False)))
                self.entries.append(
                    (*entry, decoded.content, pixel_digest(decoded.pixels), _checksum(decoded, settings))
                )

    def save(self) -> None:
        for other in self.index.parent.glob("*.npy"):
            other.unlink()
        np.save(content := io.BytesIO(), np.array(self.entries, ENTRY))
        fileio.write_files({self.index: content.getvalue()})


def _checksum(decoded: Decoded, settings: tuple[Any, ...]) -> int:
    checksum = hashlib.sha256(repr((settings, decoded.split == "train")).encode())
    checksum.update(decoded.pixels.tobytes())
    checksum.update(decoded.crops.tobytes())
    return int.from_bytes(checksum.digest()[:8]) >> 1
