"""Read Parquet shards with a column of image files' bytes, as Hugging Face data sets have them."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from latentry.data import archives
from latentry.data.layout import split_of_shard
from latentry.data.records import Record
from latentry.data.sources.base import PathReader
from latentry.data.tables import Columns, find_columns
from latentry.errors import UserError

BATCH_ROWS = 64


class Parquet(PathReader):
    suffixes = (".parquet",)
    sharded = True

    def __init__(self, path: Path, columns: Columns = {}) -> None:
        self.path, self.columns = path, columns

    def __iter__(self) -> Iterator[Record]:
        import pyarrow

        for name, shard in self.shards(self.path, self.selection).items():
            try:
                yield from self._records(name, shard)
            except (pyarrow.ArrowException, OSError):
                raise UserError(f"{shard} is not a whole Parquet file. Copy or download it again.") from None

    def _records(self, name: str, shard: Path) -> Iterator[Record]:
        from pyarrow import parquet

        with parquet.ParquetFile(shard, pre_buffer=False) as file:
            unpacked = sum(file.metadata.row_group(group).total_byte_size for group in range(file.num_row_groups))
            archives.refuse_huge_expansion(shard, unpacked, "save it without compression")
            columns, split = find_columns(file.schema_arrow.names, self.columns, name), split_of_shard(name)
            about = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
            classes = about.get("info", {}).get("features", {}).get(columns.get("label"), {})
            names = dict(enumerate(classes["names"])) if "names" in classes else None  # -1 stands for no label
            batches = file.iter_batches(BATCH_ROWS, columns=sorted(set(columns.values())))
            for number, row in enumerate(row for batch in batches for row in batch.to_pylist()):
                record: dict[str, Any] = {"split": split} | {role: row[column] for role, column in columns.items()}
                image = record["image"].get("bytes") if isinstance(record["image"], dict) else record["image"]
                if not isinstance(image, bytes | None):
                    raise UserError(
                        f"The column {columns['image']} of {name} does not hold image files' bytes. Name the one that "
                        "does in data.columns, or save a table of paths as CSV."
                    )
                label = names.get(record["label"]) if names else record.get("label")
                yield record | {"shard": name, "path": str(number), "image": image or b"", "label": label}
