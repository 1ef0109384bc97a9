"""The manifest has a row for each image or file, which says whether it is used, and where."""

from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from latentry.console import say
from latentry.data.fetched import Fetched, inert
from latentry.data.good import defective
from latentry.data.near_copies import find_near_copies
from latentry.data.seen import Seen
from latentry.data.source import SPLITS
from latentry.errors import UserError

COPIES = ("copy of a held-out image", "near copy of a held-out image")  # statuses
SEEN = "held out, but train.init_from was trained on it"  # a status
CHUNK = 20_000


def build_manifest(fetched: Fetched, advance: Callable[[float], object] = float) -> pd.DataFrame:
    """Build every column but `path`, which stays on disk, so that a row takes about 30 bytes.

    A training image that copies a held-out image, exactly or nearly, is dropped, and `copy_of` names that image.
    So is a validation image that is also in test. The calls of `advance` add up to 1 at most.
    """
    rows = fetched.rows
    status, split, digest = rows["status"].copy(), rows["split"].copy(), rows["digest"].copy()
    original = np.full(len(rows), -1, np.int32) if fetched.published else _originals(fetched, advance)
    copies = np.flatnonzero(original >= 0)
    status[copies], split[copies] = len(fetched.statuses) + (digest[copies] != digest[original[copies]]), -1
    if (
        fetched.good is not None
        and (moved := (split == 0) & defective(rows["label"], fetched.classes, fetched.good)).any()
    ):
        split[moved] = SPLITS.index("test")
        say(f"Moved {moved.sum():,} images with defects from training to test, since data.good does not have them.")
    index = np.full(len(rows), -1, np.int32)
    for code in range(len(SPLITS)):
        index[split == code] = np.arange(np.count_nonzero(split == code))
    shape = zip(("channels", "height", "width"), fetched.images.shape[1:], strict=True)
    return pd.DataFrame(
        {
            "status": pd.Categorical.from_codes(status, [*fetched.statuses, *COPIES]),
            "split": pd.Categorical.from_codes(split, SPLITS),
            "index": pd.arrays.IntegerArray(index, index < 0),
            "label": pd.Categorical.from_codes(rows["label"], fetched.classes),
            **{name: np.full(len(rows), size, np.int16) for name, size in shape},
            "darkest": rows["low"],
            "brightest": rows["high"],
            "digest": digest,
            "copy_of": pd.Categorical(pd.Series(original).map(fetched.paths_of(original[copies].tolist()))),
            **({"mask_of": [fetched.masks.get(path) for path in fetched.paths()]} if fetched.masks else {}),
        },
        copy=False,
    )


def leave_out(manifest: pd.DataFrame, by_parent: Seen) -> None:
    """Drop the validation and test images that a parent was trained on, since they would flatter its child."""
    if not by_parent.complete:
        say(
            "train.init_from has no record that identifies its training images at this size, so whether it saw the "
            "held-out images is unknown."
        )
    seen = manifest["split"].isin(SPLITS[1:]) & by_parent.mask
    for split in SPLITS[1:]:
        rows = manifest["split"] == split
        if rows.any() and seen[rows].all():
            raise UserError(f"train.init_from was trained on every {split} image. Add images that it has not seen.")
        manifest.loc[rows & ~seen, "index"] = np.arange((rows & ~seen).sum(), dtype=np.int32)
    manifest["status"] = manifest["status"].cat.add_categories(SEEN)
    manifest.loc[seen, "status"] = SEEN
    manifest.loc[seen, ["split", "index"]] = None
    if seen.any():
        say(f"train.init_from was trained on {seen.sum():,} of the held-out images, so those are left out.")


def split_members(manifest: pd.DataFrame) -> dict[str, np.ndarray]:
    """Return each split's rows of the manifest, in the order of their `index`."""
    return {name: np.flatnonzero(manifest["split"] == name).astype(np.int32) for name in SPLITS}


def _originals(fetched: Fetched, advance: Callable[[float], object]) -> np.ndarray:
    """Return for each row the row of the held-out image that it copies, or -1."""
    split, digest = fetched.rows["split"], fetched.rows["digest"]
    used = np.concatenate([np.flatnonzero(split == code) for code in reversed(range(len(SPLITS)))])
    _, first, group = np.unique(digest[used], return_index=True, return_inverse=True)
    distinct = used[first]  # of identical images, one from the last split that has any
    ordered = np.sort(distinct)
    original = np.full(len(split), -1, np.int32)
    original[ordered] = find_near_copies(fetched.images, ordered, split[ordered] > 0, advance)
    kept = distinct[group]
    original[used] = np.where(split[used] < split[kept], kept, original[kept])
    return original


def write_manifest(manifest: pd.DataFrame, paths: Iterable[str], target: Path) -> None:
    """Write the manifest as CSV. Names that a spreadsheet would run as a formula get a prefix."""
    paths = iter(paths)
    with target.open("w", encoding="utf-8", newline="") as file:
        for start in range(0, len(manifest), CHUNK):
            chunk = manifest.iloc[start : start + CHUNK].copy()
            chunk.insert(0, "path", [inert(path, "./") for path in islice(paths, len(chunk))])
            chunk["label"] = chunk["label"].map(lambda label: inert(label, "'"), na_action="ignore")
            for column in chunk.columns.intersection(["copy_of", "mask_of"]):
                chunk[column] = chunk[column].astype(object).map(lambda path: inert(path, "./"), na_action="ignore")
            if "digest" in chunk:
                chunk["digest"] = chunk["digest"].map("x{:016x}".format)  # as digits, a spreadsheet would round it
            chunk.to_csv(file, header=start == 0, index=False, lineterminator="\n")


def read_splits(manifest: Path) -> dict[str, np.ndarray]:
    return split_members(pd.read_csv(manifest, usecols=["split"], dtype="category", skip_blank_lines=False))


def paths_of(manifest: Path, split: str, indices: list[int]) -> list[str]:
    """Return the names of some images of a split."""
    found: dict[str, str] = {}
    with pd.read_csv(manifest, usecols=["path", "split", "index"], dtype=str, na_filter=False, chunksize=CHUNK) as file:
        for chunk in file:
            rows = chunk[(chunk["split"] == split) & chunk["index"].isin(list(map(str, indices)))]
            found |= dict(zip(rows["index"], rows["path"], strict=True))
    return [found[str(index)] for index in indices]
