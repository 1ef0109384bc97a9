"""A saved model's folder: config.json, which names the hash of model.safetensors beside it. It needs no torch."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from latentry import fileio
from latentry.errors import UserError
from latentry.models.migrations import current_config

FORMAT_VERSION = 3
CONFIG, WEIGHTS, TRAINED_ON, CODE = "config.json", "model.safetensors", "trained_on.npy", "code"
REFERENCE = "reference.npy"
RECEIPT = "pulled.json"  # which `pull` adds


def write_folder(
    folder: Path, kind: str, config: dict[str, Any], weights: bytes, others: dict[str, bytes] | None = None
) -> None:
    """`others` are further files, by name. An earlier model's files are replaced, and no others."""
    own = {"format_version": FORMAT_VERSION, "kind": kind, "weights_sha256": hashlib.sha256(weights).hexdigest()}
    files = (others or {}) | {WEIGHTS: weights}
    files[CONFIG] = fileio.to_json(own | config | own | {"files": sorted(files)})
    earlier = _files_of_model(folder)
    if folder.is_file() or (taken := [name for name in files if name not in earlier and (folder / name).exists()]):
        found = "is a file" if folder.is_file() else f"has a {taken[0]} that is not a latentry model's"
        raise UserError(f"{folder} {found}, so nothing was saved. Give another folder.")
    fileio.write_files({folder / name: content for name, content in files.items()})
    for name in earlier - set(files):
        (folder / name).unlink()


def _files_of_model(folder: Path) -> set[str]:
    with suppress(UserError):
        if isinstance(config := fileio.read_json(folder / CONFIG), dict) and "weights_sha256" in config:
            present = {
                path.relative_to(folder).as_posix() for path in (*folder.glob("*"), *folder.glob(f"{CODE}/**/*"))
            }
            return present & {CONFIG, WEIGHTS, *config.get("files", ())}
    return set()


def read_trained_on(folder: Path) -> np.ndarray | None:
    """The digests of the model's training images. Formats 1 and 2 lack them."""
    return read_array(folder / TRAINED_ON)


def read_array(path: Path) -> np.ndarray | None:
    try:
        return np.load(path)
    except FileNotFoundError:
        return None
    except (ValueError, EOFError):
        raise UserError(f"{path} is damaged. Restore it: `dvc checkout`, or pull it again.") from None


def read_config(folder: Path) -> dict[str, Any]:
    """The config, once the weights are known to be whole and its own."""
    if not ((folder / CONFIG).is_file() and (folder / WEIGHTS).is_file()):
        raise UserError(f"{folder} is not a saved model: it needs {CONFIG} and {WEIGHTS}. `dvc repro` makes one.")
    config = fileio.read_json(folder / CONFIG)
    version = config.get("format_version") if isinstance(config, dict) else None
    if not isinstance(version, int):
        raise UserError(f"{folder / CONFIG} was not written by latentry.")
    if version > FORMAT_VERSION:
        raise UserError(f"{folder} has format {version}; this latentry reads up to {FORMAT_VERSION}. Upgrade latentry.")
    if fileio.file_digest(folder / WEIGHTS) != config.get("weights_sha256"):
        raise UserError(f"{folder / WEIGHTS} is cut short or altered. Restore it: `dvc checkout`, or pull it again.")
    return current_config(config)
