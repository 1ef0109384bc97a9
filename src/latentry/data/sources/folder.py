"""Read a folder of image files, at any depth."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path

from latentry.data.location import walk_files
from latentry.data.records import open_file
from latentry.data.source import Facts, Source
from latentry.data.sources.base import PathReader
from latentry.data.tables import Columns, source_of_files


class Folder(PathReader):
    def __init__(self, path: Path, columns: Columns = {}) -> None:
        self.path, self.columns = path, columns
        self.facts: dict[str, Facts] = {}  # a file that is here is not surveyed again

    def as_source(self, stack: ExitStack) -> Source:
        files = {
            name: partial(open_file, f"{self.path}/{name}") for name in sorted(walk_files(self.path, self.selection))
        }
        return source_of_files(files, self.columns, str(self.path), self.selection, self.facts)
