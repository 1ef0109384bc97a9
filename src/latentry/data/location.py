"""Find a user's own images and notice when they change. The standard library is enough here, so it is quick."""

import difflib
import hashlib
import os
from collections.abc import Callable
from pathlib import Path

from latentry import fileio
from latentry.data.catalogue import CATALOGUE
from latentry.errors import UserError
from latentry.project import paths

FILE_SUFFIXES = (".zip", ".npy", ".npz")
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
        names += [Path(parent, name).relative_to(folder).as_posix() for name in files if not is_clutter(name)]
    return sorted(names)


def source_fingerprint(source: str) -> str:
    """Of the source's names and contents, which are read again only when a file's size or times have changed."""
    if source in CATALOGUE:
        return source
    path, memo = locate_for_pipeline(source), paths.CHECKPOINTS / "source.json"
    names = list_files(path) if path.is_dir() else [""]

    def over_files(describe: Callable[[Path], object]) -> str:
        digest = hashlib.sha256()
        for name in names:
            readable = (path / name).is_file() and os.access(path / name, os.R_OK)
            digest.update(repr((name, readable and describe(path / name))).encode())
        return digest.hexdigest()

    outside = over_files(lambda file: (str(file), (stat := file.stat()).st_size, stat.st_mtime_ns, stat.st_ctime_ns))
    if not memo.exists() or outside not in fileio.read_json(memo):
        fileio.write_json(memo, {outside: over_files(fileio.file_digest)})
    return str(fileio.read_json(memo)[outside])
