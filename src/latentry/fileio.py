"""Read, write and hash files.

One rule protects users' files: latentry replaces or removes a file only if a receipt has its hash, which shows that
latentry wrote it and that nobody has changed it since. A receipt is JSON whose `files` maps names to SHA-256 hashes.
"""

import hashlib
import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from latentry.errors import UserError

if TYPE_CHECKING:
    import numpy as np


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON ({error}). Restore it, or write it again.") from error


def to_json(value: Any) -> bytes:
    return json.dumps(value, indent=2).encode() + b"\n"


def write_json(path: Path, value: Any) -> None:
    write_files({path: to_json(value)})


def write_files(contents: dict[Path, bytes]) -> None:
    """Replace the files only once all are on disk, so that a failed write leaves the old ones whole."""
    drafts = {path: path.with_name(f".{path.name}.latentry-draft") for path in contents}
    try:
        for path, draft in drafts.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with draft.open("wb") as file:
                file.write(contents[path])
                file.flush()
                os.fsync(file.fileno())
        for path, draft in drafts.items():
            draft.replace(path)
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)


def digest(value: Any) -> str:
    """Return a short fingerprint of plain values."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def pixel_digest(pixels: "np.ndarray") -> int:
    """Hash an image's values to 63 bits."""
    return int.from_bytes(hashlib.sha256(pixels.tobytes()).digest()[:8]) >> 1


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def file_digests(folder: Path) -> dict[str, str]:
    """Return the hash of every file under `folder`, by its name within it, as a receipt lists them."""
    return {name: file_digest(folder / name) for name in file_names(folder)}


def file_names(folder: Path) -> list[str]:
    return [path.relative_to(folder).as_posix() for path in sorted(folder.rglob("*")) if path.is_file()]


def read_receipt(path: Path) -> dict[str, str]:
    """Return the hashes in the receipt at `path`, and its own. Any other file, or none, gives no hashes."""
    with suppress(UserError):
        if isinstance(receipt := read_json(path), dict) and isinstance(receipt.get("files"), dict):
            return receipt["files"] | {path.name: file_digest(path)}
    return {}


def unchanged(folder: Path, hashes: Mapping[str, str]) -> set[str]:
    """Return the names in `hashes` that are files within `folder` and still have their hash."""
    inside = [name for name in hashes if folder.resolve() in (folder / name).resolve().parents]
    return {name for name in inside if (folder / name).is_file() and file_digest(folder / name) == hashes[name]}


@contextmanager
def new_files(out: Path, earlier: Mapping[str, str] | None = None) -> Iterator[Path]:
    """Yield a draft folder, whose files move to `out` at the end with the permissions that the umask gives.

    `earlier` has the hashes of an earlier result, whose unchanged files are replaced or removed. If any other file is
    in the way, nothing is written.
    """
    if out.exists() and not out.is_dir():
        raise UserError(f"{out} is a file. Give a folder.")
    home = next(folder for folder in (out, *out.resolve().parents) if folder.is_dir())
    with tempfile.TemporaryDirectory(prefix=".latentry-", dir=home) as scratch:
        (draft := Path(scratch, "draft")).mkdir()
        yield draft
        names = file_names(draft)
        own = unchanged(out, earlier or {})
        identical = unchanged(out, {name: file_digest(draft / name) for name in names if (out / name).exists()})
        for name in names:
            _require_free([out / parent for parent in Path(name).parents if not (out / parent).is_dir()])
            if name not in own and name not in identical:
                _require_free([out / name])
        for name in names:
            (out / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).chmod(draft.stat().st_mode & 0o666)  # safetensors writes its files as 0600
            (draft / name).replace(out / name)
    for name in own.difference(names):
        (out / name).unlink()
        with suppress(OSError):  # a folder that still holds something stays
            for parent in Path(name).parents[:-1]:
                (out / parent).rmdir()


@contextmanager
def new_result(path: Path, *beside: Path, known: Mapping[str, str] | None = None) -> Iterator[Path]:
    """Yield a draft folder for the file `path` and any `beside` it, as `new_files` does, and keep a hidden receipt.

    A file in the way is refused before the work starts. `known` has further hashes, by name, that may be replaced.
    """
    receipt = path.with_name(f".{path.name}.latentry.json")
    earlier = read_receipt(receipt) | dict(known or {})
    own = unchanged(path.parent, earlier)
    _require_free([file for file in (path, *beside) if file.name not in own])
    with new_files(path.parent, earlier) as draft:
        yield draft
        write_json(draft / receipt.name, {"files": file_digests(draft)})


def _require_free(paths: list[Path]) -> None:
    for path in filter(os.path.lexists, paths):
        raise UserError(f"{path} already exists, and replacing it could lose your work. Move it, or write elsewhere.")
