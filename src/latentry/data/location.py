"""Find a user's own images and notice when they change. The standard library is enough here, so it is quick."""

import difflib
import hashlib
import json
import os
import time
from pathlib import Path

from latentry import fileio
from latentry.data.catalogue import CATALOGUE
from latentry.errors import UserError
from latentry.project import paths

FILE_SUFFIXES = (".zip", ".npy", ".npz")
CLOCK_TICK_NS = 2_000_000_000  # the coarsest that a file system has
WRITTEN = (
    *(paths.FETCHED, paths.PREPARED, paths.LATENTS, paths.FIGURES, paths.DIFFUSION),
    *(paths.MODEL, paths.MODEL_2D, paths.SEARCH, paths.AUTOENCODER, paths.DENOISER),
)


def find(name: str) -> Path:
    """A path from params.yaml. An experiment's temporary copy has only tracked files, so try the project too."""
    path = Path(name).expanduser()
    return paths.root() / path if not path.exists() and os.environ.get("DVC_ROOT") else path


def locate(source: str) -> Path:
    """The folder or file of a user's images."""
    if not source or not (path := find(source)).exists():
        near = difflib.get_close_matches(source.lower(), CATALOGUE, 1)
        fix = f"Did you mean {near[0]}?" if near else f"Give a path, or one of {', '.join(CATALOGUE)}."
        raise UserError(f"The source {source!r} is neither a known data set nor an existing path. {fix}")
    if not path.is_dir() and path.suffix.lower() not in FILE_SUFFIXES:
        raise UserError(f"The source must be a folder, or a .zip, .npy or .npz file, not {path.name}.")
    return path.resolve()


def locate_for_pipeline(source: str, home: Path = Path()) -> Path:
    """DVC deletes a stage's outputs, so the pipeline in `home` must not have its source among them."""
    path = locate(source)
    for written in ((home / output).resolve() for output in WRITTEN):
        if written.is_relative_to(path) or path.is_relative_to(written):
            raise UserError(f"data.source overlaps {written}, which the pipeline rewrites. Keep the images elsewhere.")
    return path


def is_clutter(name: str) -> bool:
    """Hidden files and folders, and what file managers and archivers leave behind."""
    return any((part.startswith(".") and part.strip(".")) or part in ("__MACOSX", "@eaDir") for part in name.split("/"))


def list_files(folder: Path) -> list[str]:
    """Sorted relative names. Links to folders are followed, once each."""

    def refuse(error: OSError) -> None:
        raise UserError(f"Cannot list {error.filename}: {error.strerror}. Make it readable, or move it away.")

    names: list[str] = []
    seen = {folder.resolve()}
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        fresh = {Path(parent, name).resolve(): name for name in sorted(folders) if not is_clutter(name)}
        folders[:] = [name for real, name in fresh.items() if real not in seen]
        seen.update(fresh)
        above = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        names += [above + name for name in files if not is_clutter(name)]
    return sorted(names)


def file_digests(path: Path) -> dict[str, str | bool]:
    """Return the SHA-256 of each file of a source, or False for one that cannot be read.

    A file is read again unless its path, inode, size and times are all as before.
    """
    memo, digests, now = paths.CHECKPOINTS / "source.json", {}, {}
    before = fileio.read_json(memo) if memo.exists() else {}
    settled = time.time_ns() - CLOCK_TICK_NS
    for name in list_files(path) if path.is_dir() else [""]:
        digest: str | bool = (file := path / name).is_file() and os.access(file, os.R_OK)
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


def source_fingerprint(source: str) -> str:
    """Of the source's names and contents."""
    return source if source in CATALOGUE else fingerprint_of(file_digests(locate_for_pipeline(source)))


def fingerprint_of(digests: dict[str, str | bool]) -> str:
    return hashlib.sha256("".join(map(repr, digests.items())).encode()).hexdigest()
