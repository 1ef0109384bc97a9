"""Find files in DVC's cache, and keep each large array once, as a hard link between the project and that cache.

DVC's own `cache.type hardlink` would link every file, so an edit to a model's config.json, or to an image that was
added with `dvc add`, could change the cache too. The project's `cache.type` lists `hardlink` after `copy`: DVC then
makes no links itself, but leaves these as they are. The stages replace these arrays, and never write into them.
"""

import hashlib
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from latentry.project import paths
from latentry.project.graph import output_of

FOLDERS = (paths.FETCHED, paths.PREPARED)
SMALLEST_BYTES = 1 << 20


class DvcCache:
    """The project's cache. DVC is slow to start, so it is asked for the folder only when that is needed."""

    @cached_property
    def folder(self) -> Path:
        return Path(output_of(sys.executable, "-m", "dvc", "cache", "dir").strip(), "files/md5")

    def file(self, digest: str) -> Path:
        return self.folder / digest[:2] / digest[2:]


def md5(path: Path) -> str:
    """Hash a file as DVC does."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def link_to_cache(digests: Mapping[Path, str], add: bool) -> None:
    """Link the large arrays among these files, given with their MD5s. With `add`, the cache gains any that it lacks."""
    arrays = [file for file in digests if file.parent in FOLDERS and file.suffix == ".npy" and file.is_file()]
    arrays = [file for file in arrays if (stat := file.lstat()).st_size >= SMALLEST_BYTES and stat.st_nlink == 1]
    if not arrays or not (cache := DvcCache()).folder.is_absolute():
        return
    for file in arrays:
        cached = cache.file(digests[file])
        with suppress(OSError):  # the cache is on another disk, or the disk has no hard links
            if cached.exists():
                os.link(cached, draft := file.with_name(f".{file.name}.latentry-draft"))
                draft.replace(file)
            elif add:
                cached.parent.mkdir(parents=True, exist_ok=True)
                os.link(file, cached)
                cached.chmod(0o444)  # as DVC protects its cache
