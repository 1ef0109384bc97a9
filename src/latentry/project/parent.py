"""The note of which model `train.init_from` stands for. tracking/parent.py writes it, and keeps a copy of the model."""

import os
from pathlib import Path
from typing import Any

from latentry import fileio
from latentry.config.parent import with_parents_model
from latentry.config.resolve import resolve_rule
from latentry.config.schema import Params
from latentry.project import paths

NOTE = paths.CHECKPOINTS / "parent.json"


def parent_note(params: Params, home: Path = Path()) -> dict[str, Any]:
    """Its `origin` is the parent's entry in the lineage, and its `model` the parent's section. Empty with no parent."""
    note: dict[str, Any] = fileio.read_json(home / NOTE) if params.train.init_from and (home / NOTE).exists() else {}
    return note if note.get("init_from") == params.train.init_from else {}


def as_trained(params: Params, home: Path = Path()) -> Params:
    """With the parent's `model` section, if there is a parent."""
    return resolve_rule(with_parents_model(params, note["model"]) if (note := parent_note(params, home)) else params)


def copy_folder(params: Params, weights_sha256: str) -> Path:
    """Where a parent is kept: out of DVC's reach, and within that of a cluster's nodes."""
    shared = params.cluster.storage if os.environ.get("RAY_ADDRESS") else None
    return Path(shared or paths.CHECKPOINTS).expanduser().resolve() / "parents" / weights_sha256[:16]


def parent_folder(params: Params) -> Path:
    return copy_folder(params, parent_note(params)["origin"]["weights_sha256"])


def lineage_tags(config: dict[str, Any]) -> dict[str, str]:
    """For MLflow, from a saved model's config."""
    parent = config.get("lineage", [{}])[0]
    return {f"parent_{key}": str(parent[key]) for key in ("weights_sha256", "name", "version") if key in parent}
