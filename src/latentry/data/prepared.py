"""The prepared splits are uint8 (N, C, H, W) arrays that are mapped into memory, with other columns beside them."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from latentry import fileio
from latentry.config.schema import Params, Resize
from latentry.data.binary import is_near_binary
from latentry.data.catalogue import CATALOGUE
from latentry.data.crops import Crops, crops_writer
from latentry.data.good import defective
from latentry.data.npy import npy_writer
from latentry.data.seen import UNKNOWN
from latentry.errors import UserError

if TYPE_CHECKING:
    from latentry.data.fetched import Fetched

CHUNK_BYTES = 8 << 20
COLUMNS = ("labels.npy", "digests.npy", "contents.npy", "captions.json", "masks.npy")
STEPS = {
    "crop": "resize to cover the shape (bicubic), centre-crop",
    "pad": "resize to fit inside the shape (bicubic), pad evenly with zeros",
    "stretch": "resize to the shape (bicubic)",
}


def write_prepared(
    folder: Path, fetched: "Fetched", members: dict[str, np.ndarray], advance: Callable[[int], object] = int
) -> None:
    """Write the splits, whose rows of `fetched` are in `members`. Of any crops, the training images' are kept."""
    folder.mkdir(parents=True, exist_ok=True)
    for file in (folder / "about.json", *(folder / f"{split}-{name}" for split in members for name in COLUMNS)):
        file.unlink(missing_ok=True)
    images, rows, crops, captions = fetched.images, fetched.rows, fetched.crops, fetched.captions()
    step = max(1, CHUNK_BYTES // images[0].size)
    fingerprints = {}
    for split, chosen in members.items():
        content = hashlib.sha256()
        with npy_writer(folder / f"{split}.npy", np.uint8, (len(chosen), *images.shape[1:])) as add:
            for start in range(0, len(chosen), step):
                add(chunk := images[chosen[start : start + step]])
                content.update(chunk.data)
                advance(len(chunk))
        np.save(folder / f"{split}-labels.npy", rows["label"][chosen])
        np.save(folder / f"{split}-digests.npy", rows["digest"][chosen])
        if "content" in (rows.dtype.names or ()):
            np.save(folder / f"{split}-contents.npy", rows["content"][chosen])
        if captions:
            fileio.write_json(folder / f"{split}-captions.json", [captions[row] for row in chosen])
        if split != "train" and (masks := fetched.masks_of(chosen)):
            with npy_writer(folder / f"{split}-masks.npy", np.uint8, (len(chosen), *images.shape[2:])) as add:
                for mask in masks:
                    add(mask)
        fingerprints[split] = content.hexdigest()[:16]
    about: dict[str, Any] = {"classes": fetched.classes, "fingerprints": fingerprints, "bit_depth": fetched.bit_depth}
    about |= {"resize": fetched.resize, "alpha": fetched.alpha}
    about |= {} if fetched.good is None else {"good": fetched.good}
    content = hashlib.sha256()
    with crops_writer(folder, images.shape[1:]) as add_crops:
        if crops:
            for row, (start, stop) in enumerate(zip(*crops.bounds(members["train"]), strict=True)):
                add_crops(row, chunk := crops.images[start:stop])
                content.update(chunk.tobytes())
            about["crops_fingerprint"] = content.hexdigest()[:16]
    fileio.write_json(folder / "about.json", about | {"near_binary": is_near_binary(images, members["train"])})


@dataclass(frozen=True)
class Prepared:
    folder: Path
    classes: list[str]  # empty for unlabelled data
    fingerprints: dict[str, str]
    bit_depth: int | None = None  # at which 16-bit images were read
    near_binary: bool = False  # of the training images
    crops_fingerprint: str | None = None
    resize: Resize = "crop"
    alpha: bool = False
    good: list[str] | None = None  # with `data.good`: the classes that are not defects

    @classmethod
    def open(cls, folder: Path) -> "Prepared":
        if not (file := folder / "about.json").exists():
            raise UserError(f"{file} is missing. Run `dvc repro`, or `latentry prepare` for that stage alone.")
        about: dict[str, Any] = fileio.read_json(file)
        return cls(folder.resolve(), **about)

    def split(self, name: str) -> dict[str, np.ndarray]:
        """Map one split's columns into memory.

        They are `images`, `labels` (-1 where there is none), `digests`, and `contents`: the digests before resizing.
        Where the source has them, there are also `captions`, and in a held-out split `masks` (N, H, W), from 0 to 255.
        With `data.good`, `defective` marks the images of the other classes.
        """
        contents = self.folder / f"{name}-contents.npy"  # which release 0.3.0 did not write
        labels = np.load(self.folder / f"{name}-labels.npy", "c")
        columns = {
            "images": np.load(self.folder / f"{name}.npy", "c"),  # copy-on-write, since torch wants a writable array
            "labels": labels,
            "digests": np.load(self.folder / f"{name}-digests.npy", "c"),
            "contents": np.load(contents, "c") if contents.exists() else np.full(len(labels), UNKNOWN),
        }
        if self.good is not None:
            columns["defective"] = defective(labels, self.classes, self.good)
        if (file := self.folder / f"{name}-masks.npy").exists():
            columns["masks"] = np.load(file, "c")
        if (file := self.folder / f"{name}-captions.json").exists():
            columns["captions"] = np.array(fileio.read_json(file), object)
        return columns

    @property
    def image_settings(self) -> dict[str, Any]:
        """Return the entries of a model's config.json that say how its images were read, for `Preprocessing.of`."""
        steps = f"{STEPS[self.resize]}, divide by 255, apply `pixels`"
        return {"bit_depth": self.bit_depth, "resize": self.resize, "alpha": self.alpha, "preprocessing": steps}

    def crops(self, params: Params) -> Crops | None:
        """Open the crops of the training images, if `params` train on them."""
        return Crops.open(self.folder) if params.data.crops else None

    @property
    def fingerprint(self) -> str:
        return fileio.digest(self.fingerprints | ({"crops": self.crops_fingerprint} if self.crops_fingerprint else {}))

    @property
    def fingerprints_to_resume(self) -> list[str]:
        """Fingerprint the images and also the labels, on which a conditional model, a probe or a loss depends."""
        return [self.fingerprint, self.labels_fingerprint("train"), self.labels_fingerprint()]

    def labels_fingerprint(self, split: str = "validation") -> str:
        """Fingerprint a split's labels by their names, so that another split's new class changes nothing."""
        return fileio.digest([self.classes[label] for label in self.split(split)["labels"].tolist() if label >= 0])

    def unordered_fingerprints(self) -> dict[str, str]:
        """Fingerprint what a protocol's keys do, but in any order, so that renaming a file changes none of them."""
        validation, test = self.split("validation"), self.split("test")
        labelled = zip(validation["digests"].tolist(), validation["labels"].tolist(), strict=True)
        return {
            "validation_images": fileio.digest(sorted(validation["digests"].tolist())),
            "test_images": fileio.digest(sorted(test["digests"].tolist())),
            "validation_labels": fileio.digest(sorted((one, self.classes[n]) for one, n in labelled if n >= 0)),
        }


def resolve_pixels(params: Params, data: Prepared | None) -> Params:
    """Replace `data.pixels: auto` by what it means for these images. A user's own must have been prepared."""
    known = CATALOGUE.get(params.data.source)
    if params.data.pixels != "auto" or not (known or data):
        return params
    binary = known.shape[0] == 1 if known else data and data.near_binary
    return params.replace({"data.pixels": "dynamic" if binary else "levels"})
