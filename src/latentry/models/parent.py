"""The folder of a parent, the saved model that `train.init_from` names. It needs no torch."""

from pathlib import Path
from typing import Any

from latentry.errors import UserError
from latentry.models.folder import read_config

ORIGIN = "origin.json"  # in latentry's copy of a parent: its entry in the lineage


def parent_config(folder: Path) -> dict[str, Any]:
    config = read_config(folder)
    if config.get("kind") != "vae" or not {"model", "shape", "pixels"} <= config.keys():
        raise UserError(f"it must be a VAE, not a {config.get('kind')}. Name a VAE.")
    return config
