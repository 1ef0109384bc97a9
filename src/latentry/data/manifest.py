"""The manifest: a row per image or file, saying whether it is used, and where."""

from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from latentry.data.fetched import Fetched
from latentry.data.source import SPLITS

DUPLICATE = "copy of a held-out image"
CHUNK = 20_000


def build_manifest(fetched: Fetched) -> pd.DataFrame:
    """Every column but `path`, which stays on disk: so a row takes about 30 bytes.

    An image that is in several splits stays in the last of train, validation and test.
    """
    rows = fetched.rows
    status, split, digest = rows["status"].copy(), rows["split"].copy(), rows["digest"].copy()
    index = np.full(len(rows), -1, np.int32)
    for code in range(len(SPLITS)):
        members = np.flatnonzero(split == code)
        held_out = pd.Series(digest[members]).isin(digest[split > code]).to_numpy()
        status[members[held_out]], split[members[held_out]] = len(fetched.statuses), -1
        index[members[~held_out]] = np.arange((~held_out).sum())
    shape = zip(("channels", "height", "width"), fetched.images.shape[1:], strict=True)
    return pd.DataFrame(
        {
            "status": pd.Categorical.from_codes(status, [*fetched.statuses, DUPLICATE]),
            "split": pd.Categorical.from_codes(split, SPLITS),
            "index": pd.arrays.IntegerArray(index, index < 0),
            "label": pd.Categorical.from_codes(rows["label"], fetched.classes),
            **{name: np.full(len(rows), size, np.int16) for name, size in shape},
            "darkest": rows["low"],
            "brightest": rows["high"],
            "digest": digest,
        },
        copy=False,
    )


def write_manifest(manifest: pd.DataFrame, paths: Iterable[str], target: Path) -> None:
    """As CSV. Names that a spreadsheet would run as a formula get a prefix."""
    paths = iter(paths)
    with target.open("w", encoding="utf-8", newline="") as file:
        for start in range(0, len(manifest), CHUNK):
            chunk = manifest.iloc[start : start + CHUNK].copy()
            chunk.insert(0, "path", [_inert(path, "./") for path in islice(paths, len(chunk))])
            chunk["label"] = chunk["label"].map(lambda label: _inert(label, "'"), na_action="ignore")
            if "digest" in chunk:
                chunk["digest"] = chunk["digest"].map("x{:016x}".format)  # as digits, a spreadsheet would round it
            chunk.to_csv(file, header=start == 0, index=False, lineterminator="\n")


def read_splits(manifest: Path) -> dict[str, np.ndarray]:
    """Each split's rows of the manifest, in the order of their `index`."""
    split = pd.read_csv(manifest, usecols=["split"], dtype="category", skip_blank_lines=False)["split"]
    return {name: np.flatnonzero(split == name).astype(np.int32) for name in SPLITS}


def paths_of(manifest: Path, split: str, indices: list[int]) -> list[str]:
    """The names of some images of a split."""
    found: dict[str, str] = {}
    with pd.read_csv(manifest, usecols=["path", "split", "index"], dtype=str, na_filter=False, chunksize=CHUNK) as file:
        for chunk in file:
            rows = chunk[(chunk["split"] == split) & chunk["index"].isin(list(map(str, indices)))]
            found |= dict(zip(rows["index"], rows["path"], strict=True))
    return [found[str(index)] for index in indices]


def _inert(text: str, prefix: str) -> str:
    return prefix + text if text.lstrip().startswith(("=", "+", "-", "@")) else text
