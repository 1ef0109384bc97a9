"""A saved model's folder: config.json, which names the hash of model.safetensors beside it. It needs no torch."""

import hashlib
from pathlib import Path
from typing import Any

from latentry import project
from latentry.errors import UserError

FORMAT_VERSION = 2  # format 1 lacks the params that choose parts, and their defaults describe it
CONFIG, WEIGHTS = "config.json", "model.safetensors"


def write_folder(folder: Path, kind: str, config: dict[str, Any], weights: bytes) -> None:
    own = {"format_version": FORMAT_VERSION, "kind": kind, "weights_sha256": hashlib.sha256(weights).hexdigest()}
    project.write_files({folder / WEIGHTS: weights, folder / CONFIG: project.to_json(own | config | own)})


def read_config(folder: Path) -> dict[str, Any]:
    """The config, once the weights are known to be whole and its own."""
    if not ((folder / CONFIG).is_file() and (folder / WEIGHTS).is_file()):
        raise UserError(f"{folder} is not a saved model: it needs {CONFIG} and {WEIGHTS}. `dvc repro` makes one.")
    config = project.read_json(folder / CONFIG)
    version = config.get("format_version") if isinstance(config, dict) else None
    if not isinstance(version, int):
        raise UserError(f"{folder / CONFIG} was not written by latentry.")
    if version > FORMAT_VERSION:
        raise UserError(f"{folder} has format {version}; this latentry reads up to {FORMAT_VERSION}. Upgrade latentry.")
    if project.file_digest(folder / WEIGHTS) != config.get("weights_sha256"):
        raise UserError(f"{folder / WEIGHTS} is cut short or altered. Restore it: `dvc checkout`, or pull it again.")
    return config
