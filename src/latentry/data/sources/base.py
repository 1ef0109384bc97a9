"""A source is a class whose constructor takes its options, and whose `__iter__` yields a record for each image."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import ClassVar

from latentry.data.location import walk_files
from latentry.data.records import Record, source_of_records
from latentry.data.selection import Selection
from latentry.data.source import Source
from latentry.data.statuses import is_named_as_image


class SourceReader:
    """A user's source need not derive from this class, whose defaults it is given."""

    context: ClassVar[tuple[str, ...]] = ()  # the constructor's arguments that are not options
    selectable = True
    selection = Selection()  # which is set once the source is built

    def __iter__(self) -> Iterator[Record]:
        """Yield the same records, in the same order, on every call.

        A record maps `image` to an image file's bytes or path, a Pillow image, or a uint8 array (H, W) or (H, W, C).
        It may also have a `path` to show in the manifest, a `label`, a `split`, a `group` and a `caption`. Paths such
        as train/cat/1.png give the labels and splits that records lack.
        """
        raise NotImplementedError("A source needs an __iter__ that yields records.")

    def dependencies(self) -> Sequence[str | Path]:
        """List the files and folders that decide the records. Without any, the records are read to notice a change."""
        return ()

    def as_source(self, stack: ExitStack) -> Source:
        """Survey the images. What is opened stays open until `stack` closes."""
        return source_of_records(self, f"data.source {type(self).__module__}:{type(self).__name__}", self.selection)


class PathReader(SourceReader):
    """A built-in source of this class reads the path in `data.source` if it has one of the `suffixes`."""

    context = ("path",)
    suffixes: ClassVar[tuple[str, ...]] = ()
    sharded = False  # whether it also reads a folder of such files

    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    def reads(cls, path: Path, selection: Selection) -> bool:
        if not path.is_dir():
            return path.name.lower().endswith(cls.suffixes)
        return cls.sharded and bool(cls.shards(path, selection))

    @classmethod
    def shards(cls, path: Path, selection: Selection) -> dict[str, Path]:
        """Find the files to read, by name. A folder that has image files is no folder of shards."""
        if not path.is_dir():
            return {path.name: path}
        if any(map(is_named_as_image, walk_files(path, selection))):
            return {}
        names = sorted(walk_files(path, selection))
        return {name: path / name for name in names if name.lower().endswith(cls.suffixes)}

    def dependencies(self) -> Sequence[str | Path]:
        return [self.path]

    def as_source(self, stack: ExitStack) -> Source:
        return source_of_records(self, str(self.path), self.selection)
