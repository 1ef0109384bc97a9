"""Read a source at an fsspec URL, from a copy in a temporary folder. Listing it is enough to notice a change."""

import posixpath
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import accumulate
from pathlib import Path
from typing import Any

import fsspec

from latentry import fileio
from latentry.console import progress
from latentry.data.location import is_clutter, require_no_credential
from latentry.data.selection import MAGIC, Selection
from latentry.data.source import Source
from latentry.data.sources.base import SourceReader
from latentry.data.statuses import TABLE_SUFFIXES, suffix
from latentry.data.tables import Columns, read_table
from latentry.errors import UserError

CONTENT_TAGS = ("ETag", "etag", "md5Hash", "blob_id")  # by which stores tell a file's content
FILES_AT_ONCE = 256


class Remote(SourceReader):
    def __init__(
        self, url: str, exclude: tuple[str, ...], columns: Columns, local: Callable[[Path, Selection], SourceReader]
    ) -> None:
        """List the files at `url`. `local` builds the source that reads their copy."""
        require_no_credential(url)
        self.url, self.local = url, local
        with self._reported():
            self.store, path = fsspec.url_to_fs(url, skip_instance_cache=True, use_listings_cache=False)
            parts = path.rstrip("/").split("/")
            plain = next((number for number, part in enumerate(parts) if MAGIC.search(part)), len(parts))
            self.root, self.selection = "/".join(parts[:plain]), Selection("/".join(parts[plain:]), exclude)
            self.files = self._list(columns)  # what the store says of each, by its path there

    def digests(self) -> dict[str, str | bool]:
        return {
            path: fileio.digest(str([about[tag] for tag in CONTENT_TAGS if about.get(tag)] or sorted(about.items())))
            for path, about in sorted(self.files.items())
        }

    def as_source(self, stack: ExitStack) -> Source:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="latentry-"))).resolve()
        if (size := sum(about.get("size") or 0 for about in self.files.values())) > shutil.disk_usage(scratch).free:
            raise UserError(
                f"{self.url} holds {size >> 20:,} MiB, more than {scratch.parent} has free. "
                "Set TMPDIR to a folder with room."
            )
        paths = sorted(self.files)
        for folder in {_copy_of(path, scratch).parent for path in paths}:  # not every store makes them
            folder.mkdir(parents=True, exist_ok=True)
        with self._reported(), progress("Downloading", total=len(paths), unit=" files") as bar:
            for start in range(0, len(paths), FILES_AT_ONCE):
                some = paths[start : start + FILES_AT_ONCE]
                self.store.get(some, [str(_copy_of(path, scratch)) for path in some])
                bar.update(len(some))
        copy = _copy_of(self.root, scratch)
        try:
            return self.local(copy, self.selection).as_source(stack)
        except UserError as error:
            raise UserError(str(error).replace(str(copy), self.store.unstrip_protocol(self.root))) from None

    def _list(self, columns: Columns) -> dict[str, dict[str, Any]]:
        if not self.selection.glob and (about := self.store.info(self.root))["type"] == "file":
            return {self.root: about} | (self._listed_by_table(columns) if suffix(self.root) in TABLE_SUFFIXES else {})
        found = self._find(self.root)
        names = {path: path.removeprefix(self.root).lstrip("/") for path in found}
        taken = {
            path: found[path] for path, name in names.items() if not is_clutter(name) and self.selection.takes(name)
        }
        if not any(self.selection.matches(names[path]) for path in taken):
            raise FileNotFoundError
        present = {part for name in names.values() for part in accumulate(name.split("/"), posixpath.join)}
        self.selection.require_range(present.__contains__, self.url)
        return taken

    def _listed_by_table(self, columns: Columns) -> dict[str, dict[str, Any]]:
        folder, name = posixpath.split(self.root)
        paths = set()
        for number, row in enumerate(read_table(self.store.cat_file(self.root), name, columns).rows, 1):
            path = posixpath.normpath(posixpath.join(folder, row["image"]))
            if row["image"].startswith("/") or path.startswith(".."):
                raise UserError(f"Row {number:,} of {self.url} names a file outside its store. Give a relative path.")
            paths.add(path)
        found = self._find(posixpath.commonpath(list(paths)))
        return {path: about for path, about in found.items() if path in paths}

    def _find(self, folder: str) -> dict[str, dict[str, Any]]:
        """List the files at or under a folder. A key that ends in a slash only marks a folder, and `..` is no name."""
        self.store.info(folder)  # `find` takes a fault for an empty folder
        found = self.store.find(folder, detail=True)
        return {
            path: about
            for path, about in found.items()
            if about["type"] != "directory" and not path.endswith("/") and ".." not in path.split("/")
        }

    @contextmanager
    def _reported(self) -> Iterator[None]:
        """Name a fault by its kind alone, since a store's own message can quote a credential."""
        try:
            yield
        except UserError:
            raise
        except ImportError as error:
            raise UserError(f"Reading {self.url} needs another package: {error}") from None
        except FileNotFoundError:
            raise UserError(f"There is no file at {self.url}. Check the URL.") from None
        except Exception as error:  # each store has its own kinds
            raise UserError(
                f"Cannot read {self.url} ({type(error).__name__}). Check the URL, the network and your credentials."
            ) from None


def _copy_of(path: str, scratch: Path) -> Path:
    return scratch / re.sub(r"^\w+://", "", path).lstrip("/")
