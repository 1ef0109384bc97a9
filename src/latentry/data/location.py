"""Find a user's own images and notice when they change."""

import difflib
import hashlib
import json
import os
import re
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from latentry import fileio
from latentry.config.components import IMPORT_PATH
from latentry.data.catalogue import CATALOGUE
from latentry.data.selection import MAGIC, Selection
from latentry.errors import UserError

CLOCK_TICK_NS = 2_000_000_000  # the coarsest that a file system has


def find(name: str) -> Path:
    """Find a path from params.yaml. An experiment's temporary copy has only tracked files, so try the project too."""
    path, project = Path(name).expanduser(), os.environ.get("DVC_ROOT")
    return Path(project).resolve() / path if project and not path.exists() else path


def is_url(source: str) -> bool:
    return bool(re.match(r"[A-Za-z][\w+.-]+://", source))


def require_no_credential(url: str) -> None:
    """Refuse a URL with a password or a token, which params.yaml would carry to git, MLflow and the model's card."""
    if re.search(r"://[^/@]*:.*@|^https?://[^/]*@|\?.*=", url):
        raise UserError(
            "The source's URL has a password, a token or a query, which would be saved with the params. Take it out, "
            "and give credentials in the environment, such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )


def is_path(source: str) -> bool:
    """Say whether `data.source` is a path or a glob, rather than a data set's name, a URL or module:Class."""
    if source in CATALOGUE or is_url(source):
        return False
    return not re.fullmatch(IMPORT_PATH, source) or find(source).exists()


def search(source: str) -> tuple[Path, str] | None:
    """Return a source's folder or file and any glob within that folder, or None if there is no such file."""
    if source and (path := find(source)).exists():
        return path.resolve(), ""
    if not MAGIC.search(source):
        return None
    for path in (Path(source).expanduser(), find(source)):
        folder = next(parent for parent in path.parents if parent.is_dir())
        selection = Selection(path.relative_to(folder).as_posix())
        if any(map(selection.matches, walk_files(folder, selection))):
            return folder.resolve(), selection.glob
    return None


def locate(source: str) -> tuple[Path, str]:
    """Resolve the folder or file of a user's images, and any glob within that folder."""
    if found := search(source):
        return found
    if MAGIC.search(source):
        raise UserError(f"No file matches the source {source!r}. Check the path. For every depth, write **/.")
    near = difflib.get_close_matches(source.lower(), CATALOGUE, 1)
    fix = f"Did you mean {near[0]}?" if near else f"Give a path, or one of {', '.join(CATALOGUE)}."
    raise UserError(f"The source {source!r} is neither a known data set nor an existing path. {fix}")


def is_clutter(name: str) -> bool:
    """Say whether a file is hidden, or is one that file managers and archivers leave behind."""
    return any((part.startswith(".") and part.strip(".")) or part in ("__MACOSX", "@eaDir") for part in name.split("/"))


def walk_files(folder: Path, selection: Selection) -> Iterator[str]:
    """Yield the relative names of a folder's selected files. Links to folders are followed, once each."""

    def refuse(error: OSError) -> None:
        raise UserError(f"Cannot list {error.filename}: {error.strerror}. Make it readable, or move it away.")

    seen = {folder.resolve()}
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        above = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        entered = [name for name in sorted(folders) if not is_clutter(name) and selection.enters(above + name)]
        fresh = {Path(parent, name).resolve(): name for name in entered}
        folders[:] = [name for real, name in fresh.items() if real not in seen]
        seen.update(fresh)
        yield from (above + name for name in files if not is_clutter(name) and selection.takes(above + name))


def file_digests(places: Sequence[Path], selection: Selection, memo: Path) -> dict[str, str | bool]:
    """Return the SHA-256 of each selected file at or under `places`, or False for one that cannot be read.

    The files of the first place are known by their relative names. A file is read again unless `memo` has its path,
    inode, size and times as they are now.
    """
    files, digests, now = {}, {}, {}
    for number, place in enumerate(places):
        for name in sorted(walk_files(place, selection)) if place.is_dir() else [""]:
            files[f"/{number}/{name}" if number else name] = place / name
    before = fileio.read_json(memo) if memo.exists() else {}
    settled = time.time_ns() - CLOCK_TICK_NS
    for name, file in files.items():
        digest: str | bool = file.is_file() and os.access(file, os.R_OK)
        if digest:
            stat = file.stat()
            identity = f"{stat.st_ino} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns} {file}"
            digest = before.get(identity) or fileio.file_digest(file)
            if stat.st_ctime_ns < settled:  # a newer file can change again and keep its times
                now[identity] = digest
        digests[name] = digest
    if now != before:
        fileio.write_files({memo: json.dumps(now).encode()})
    return digests


def fingerprint_of(digests: dict[str, str | bool]) -> str:
    return hashlib.sha256("".join(map(repr, digests.items())).encode()).hexdigest()
