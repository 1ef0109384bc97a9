"""Write scaled latents as a training set: Parquet shards by split, which `datasets.load_dataset` reads."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from latentry.errors import UserError

SHARD_BYTES, GROUP_BYTES = 1 << 27, 1 << 22
COLUMNS = {**dict.fromkeys(("path", "split", "label", "caption"), pa.string()), "flipped": pa.bool_()}


@contextmanager
def dataset_writer(
    folder: Path, scaling: Mapping[str, Any]
) -> Iterator[Callable[[Sequence[Mapping[str, Any]], np.ndarray], None]]:
    """Yield a function that appends rows of COLUMNS, with their latents as `encode_batch` gives them.

    `scaling` has the four keys of an AutoencoderKL's config that scale its latents.
    """
    waiting: dict[str, list[tuple[Mapping[str, Any], np.ndarray]]] = defaultdict(list)
    shards = Counter[str]()

    def flush(split: str) -> None:
        rows, latents = zip(*waiting.pop(split), strict=True)
        table = pa.Table.from_pylist(list(rows), pa.schema(COLUMNS))
        for place, name in enumerate(("mean", "std")):
            table = table.append_column(name, _nested(np.stack([one[place] for one in latents])))
        with (folder / f"{split}-{shards[split]:05}.parquet").open("wb") as file:
            parquet.write_table(table, file, row_group_size=max(1, GROUP_BYTES // latents[0].nbytes))
        shards[split] += 1

    def add(rows: Sequence[Mapping[str, Any]], latents: np.ndarray) -> None:
        for row, latent in zip(rows, _scaled(latents, scaling), strict=True):
            waiting[row["split"]].append((row, latent))
            if len(waiting[row["split"]]) * latent.nbytes >= SHARD_BYTES:
                flush(row["split"])

    yield add
    for split in list(waiting):
        flush(split)


def _scaled(latents: np.ndarray, scaling: Mapping[str, Any]) -> np.ndarray:
    scale, shift = scaling["scaling_factor"], scaling["shift_factor"]
    if scaling["latents_mean"] and scaling["latents_std"]:
        scale = scale / np.reshape(scaling["latents_std"], (-1, 1, 1))
        shift = np.reshape(scaling["latents_mean"], (-1, 1, 1))
    scaled = np.stack([latents[:, 0] - shift, latents[:, 1]], 1) * scale
    if not np.abs(scaled).max() <= np.finfo(np.float16).max:
        raise UserError("Some scaled latents do not fit in float16. Leave out --dataset to write them in float32.")
    return scaled.astype(np.float16)


def _nested(values: np.ndarray) -> pa.Array:
    """Turn (N, *shape) into N nested lists, which keep that shape."""
    array = pa.array(values.ravel())
    for size in values.shape[:0:-1]:
        array = pa.FixedSizeListArray.from_arrays(array, size)
    return array
