"""Write images' embeddings as a Parquet table."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from pyarrow import parquet

from latentry.models.embedding import embedding
from latentry.models.vae import VAE

TABLE = "embeddings.parquet"
ROWS_PER_GROUP = 8192


@contextmanager
def embeddings_writer(vae: VAE, path: Path) -> Iterator[Callable[[list[str], list[str], np.ndarray], None]]:
    """Yield a function that appends a batch of images, given their paths, their labels and their latents' centres."""
    size = embedding(vae, torch.zeros(1, *vae.latent_shape)).shape[1]
    schema = pa.schema(
        {"path": pa.string(), "label": pa.string(), "embedding": pa.list_(pa.float32(), size)},
        {"weights_sha256": vae.about["weights_sha256"]},
    )
    waiting: list[pa.RecordBatch] = []
    with path.open("wb") as file, parquet.ParquetWriter(file, schema) as writer:

        def flush() -> None:
            writer.write_table(pa.Table.from_batches(waiting, schema))
            waiting.clear()

        def add(names: list[str], labels: list[str], centres: np.ndarray) -> None:
            if sum(map(len, waiting)) >= ROWS_PER_GROUP:
                flush()
            vectors = pa.FixedSizeListArray.from_arrays(
                embedding(vae, torch.from_numpy(centres)).numpy().flatten(), size
            )
            waiting.append(pa.record_batch([names, [label or None for label in labels], vectors], schema=schema))

        yield add
        flush()
