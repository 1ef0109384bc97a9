"""Read and write a saved model's folder, without torch. Its config.json has the hashes of the files beside it."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from latentry import fileio
from latentry.errors import UserError
from latentry.models.migrations import current_config

FORMAT_VERSION = 4
CONFIG, WEIGHTS, TRAINED_ON, CODE = "config.json", "model.safetensors", "trained_on.npy", "code"
REFERENCE, CLUSTERS = "reference.npy", "clusters.npy"
RECEIPT, CARDS = "pulled.json", ("README.md", "MODEL_CARD.md")  # `pull` adds the receipt and one card


def write_folder(
    folder: Path, kind: str, config: dict[str, Any], weights: bytes, others: dict[str, bytes] | None = None
) -> None:
    """Save a model, with `others` as further files by name. An earlier model's unchanged files go, and no others."""
    files = (others or {}) | {WEIGHTS: weights}
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in sorted(files.items())}
    own = {"format_version": FORMAT_VERSION, "kind": kind, "weights_sha256": hashes[WEIGHTS]}
    files[CONFIG] = fileio.to_json(own | config | own | {"files": hashes})
    if folder.is_file():
        raise UserError(f"{folder} is a file, so nothing was saved. Give another folder.")
    earlier = _files_of_model(folder)
    identical = fileio.unchanged(folder, hashes)
    if taken := [name for name in files if name not in earlier | identical and (folder / name).exists()]:
        raise UserError(
            f"{folder} has a {taken[0]} that is not a latentry model's, or was changed, so nothing was saved. "
            "Give another folder."
        )
    fileio.write_files({folder / name: content for name, content in files.items()})
    for name in earlier - set(files):
        (folder / name).unlink()


def _files_of_model(folder: Path) -> set[str]:
    """Return the unchanged files of the model in `folder`, with the card and the receipt that describe it."""
    config = None
    with suppress(UserError):
        config = fileio.read_json(folder / CONFIG)
    if not isinstance(config, dict) or "weights_sha256" not in config:
        return set()
    hashes = config.get("files", [])
    if isinstance(hashes, list):  # formats 1 to 3 have the weights' hash alone
        hashes = {name: fileio.file_digest(folder / name) for name in hashes if (folder / name).is_file()}
    pulled = {name: sha for name, sha in fileio.read_receipt(folder / RECEIPT).items() if name in (RECEIPT, *CARDS)}
    return {CONFIG} | fileio.unchanged(folder, hashes | pulled | {WEIGHTS: config["weights_sha256"]})


def copy_model(folder: Path, target: Path) -> None:
    """Copy a saved model without its receipt, or the permissions of whoever saved it."""
    names = [name for name in fileio.file_names(folder) if name != RECEIPT]
    fileio.write_files({target / name: (folder / name).read_bytes() for name in names})


def read_trained_on(folder: Path) -> np.ndarray | None:
    """Return the digests of the model's training images. Formats 1 and 2 lack them."""
    return read_array(folder / TRAINED_ON)


def read_array(path: Path) -> np.ndarray | None:
    try:
        return np.load(path)
    except FileNotFoundError:
        return None
    except (ValueError, EOFError):
        raise UserError(f"{path} is damaged. Restore it: `dvc checkout`, or pull it again.") from None


def read_config(folder: Path) -> dict[str, Any]:
    """Return the config, after checking that the weights are whole and belong to it."""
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
