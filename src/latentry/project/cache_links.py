"""Keep each large array once, as a hard link between the project and DVC's cache.

DVC's own `cache.type hardlink` would link every file, so an edit to a model's config.json, or to an image that was
added with `dvc add`, could change the cache too. The project's `cache.type` lists `hardlink` after `copy`: DVC then
makes no links itself, but leaves these as they are. The stages replace these arrays, and never write into them.
"""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from latentry.project import paths
from latentry.project.graph import cache_folder

FOLDERS = (paths.FETCHED, paths.PREPARED)
SMALLEST_BYTES = 1 << 20


def link_to_cache(digests: Mapping[Path, str], add: bool) -> None:
    """Link the large arrays among these files, given with their MD5s. With `add`, the cache gains any that it lacks."""
    arrays = [file for file in digests if file.parent in FOLDERS and file.suffix == ".npy" and file.is_file()]
    arrays = [file for file in arrays if (stat := file.lstat()).st_size >= SMALLEST_BYTES and stat.st_nlink == 1]
    if not arrays or not (cache := cache_folder()).is_absolute():
        return
    for file in arrays:
        cached = cache / digests[file][:2] / digests[file][2:]
        with suppress(OSError):  # the cache is on another disk, or the disk has no hard links
            if cached.exists():
                os.link(cached, draft := file.with_name(f".{file.name}.latentry-draft"))
                draft.replace(file)
            elif add:
                cached.parent.mkdir(parents=True, exist_ok=True)
                os.link(file, cached)
                cached.chmod(0o444)  # as DVC protects its cache
