"""Write images' embeddings as a Parquet table."""

from collections.abc import Iterable
from itertools import compress, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from pyarrow import parquet

from latentry.data.fetched import Fetched
from latentry.models.embedding import embedding
from latentry.models.vae import VAE

TABLE = "embeddings.parquet"
ROWS_PER_GROUP = 8192


def write_embeddings(vae: VAE, fetched: Fetched, centres: Iterable[np.ndarray], path: Path) -> None:
    """`centres` has one for each image that could be read."""
    size = embedding(vae, torch.zeros(1, *vae.latent_shape)).shape[1]
    schema = pa.schema(
        {"path": pa.string(), "label": pa.string(), "embedding": pa.list_(pa.float32(), size)},
        {"weights_sha256": vae.about["weights_sha256"]},
    )
    classes, readable = [*fetched.classes, None], fetched.rows["status"] == 0  # an image without a label has -1
    rows = zip(
        compress(fetched.paths(), readable),
        (classes[label] for label in fetched.rows["label"][readable]),
        (embedding(vae, torch.tensor(centre[None]))[0].numpy().copy() for centre in centres),
        strict=True,
    )
    with path.open("wb") as file, parquet.ParquetWriter(file, schema) as writer:
        while some := list(islice(rows, ROWS_PER_GROUP)):
            names, labels, vectors = zip(*some, strict=True)
            column = pa.FixedSizeListArray.from_arrays(np.concatenate(vectors), size)
            writer.write_table(pa.table([list(names), list(labels), column], schema=schema))
