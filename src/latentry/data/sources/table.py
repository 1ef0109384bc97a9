"""Read the image files that a CSV or JSONL table lists, relative to the table's folder."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from latentry.data.records import Record
from latentry.data.source import Source
from latentry.data.sources.base import PathReader
from latentry.data.statuses import TABLE_SUFFIXES
from latentry.data.tables import Columns, read_table


class Table(PathReader):
    suffixes = TABLE_SUFFIXES

    def __init__(self, path: Path, columns: Columns = {}) -> None:
        self.path, (self.rows, self.note) = path, read_table(path.read_bytes(), path.name, columns)

    def __iter__(self) -> Iterator[Record]:
        for row in self.rows:
            yield row | {"path": row["image"], "image": self.path.parent / row["image"]}

    def as_source(self, stack: ExitStack) -> Source:
        source = super().as_source(stack)
        return replace(source, notes=(*source.notes, self.note))

    def dependencies(self) -> list[Path]:
        return [self.path, *(record["image"] for record in self if not record["image"].is_dir())]
