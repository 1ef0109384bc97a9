"""Read what the stages after `prepare` start from: the resolved config and the prepared images."""

import os
from functools import partial
from pathlib import Path
from typing import Any

from latentry import fileio
from latentry.config.file import read_params
from latentry.config.resolve import resolve, resolve_rule, with_parents_model
from latentry.config.schema import Config, Params
from latentry.console import progress
from latentry.data.location import find
from latentry.data.prepared import Prepared, resolve_pixels
from latentry.data.split import Split
from latentry.errors import UserError
from latentry.project import paths

PARENT_NOTE = paths.CHECKPOINTS / "parent.json"  # tracking/parent.py writes it


def read_inputs(folder: Path = Path()) -> tuple[Config, Prepared]:
    """Return the config and the prepared images of the project in `folder`."""
    params, data = read_params(folder / paths.PARAMS), Prepared.open(folder / paths.PREPARED)
    if note := parent_note(params, folder):
        return config_for(with_parents_model(params, note["model"]), data, parent_folder(params, folder)), data
    return config_for(params, data), data


def config_for(params: Params, data: Prepared, parent: Path | None = None) -> Config:
    """Resolve `params` for these images. `parent` is the folder of the model whose `model` section they have."""
    return resolve(
        resolve_pixels(params, data),
        data.split("train")["images"].shape,
        len(data.split("validation")["images"]),
        parent,
    )


def as_trained(params: Params) -> Params:
    """Resolve what can be before there are images: any parent's `model` section, and the selection rule."""
    note = parent_note(params)
    return resolve_rule(with_parents_model(params, note["model"]) if note else params)


def require_labels(config: Config, data: Prepared) -> None:
    """Refuse, before any training, images that lack the labels that a conditional model needs."""
    if config.model.conditional:
        from latentry.models.classes import Classes

        Classes.counted(data.classes, data.split("train")["labels"])
        if any((data.split(split)["labels"] < 0).any() for split in ("validation", "test")):
            raise UserError(
                "model.conditional needs a label for every image, and some held-out images have none. "
                "Label them, or set model.conditional to false."
            )


def training_split(params: Params, data: Prepared, cache: Path | None = paths.CHECKPOINTS / "precomputed") -> Split:
    """Return the training split with the columns that its loss terms precompute, showing progress."""
    from latentry.training.precompute import with_precomputed

    return with_precomputed(params, data.split("train"), cache, partial(progress, "Precomputing", unit=" batches"))


def with_pretrained_path(params: Config) -> Config:
    """Make a folder in `model.pretrained` absolute, since Ray's workers run elsewhere."""
    if params.model.pretrained and not params.train.init_from and (folder := find(params.model.pretrained)).exists():
        return params.replace({"model.pretrained": str(folder.resolve())})
    return params


def parent_note(params: Params, home: Path = Path()) -> dict[str, Any]:
    """Return the note of which model `train.init_from` stands for, or nothing if there is none.

    Its `origin` is the parent's entry in the lineage, and its `model` is the parent's section of params.
    """
    if not (params.train.init_from and (home / PARENT_NOTE).exists()):
        return {}
    note: dict[str, Any] = fileio.read_json(home / PARENT_NOTE)
    return note if note.get("init_from") == params.train.init_from else {}


def parent_folder(params: Params, home: Path = Path()) -> Path:
    return copy_folder(params, parent_note(params, home)["origin"]["weights_sha256"])


def copy_folder(params: Params, weights_sha256: str) -> Path:
    """Return where a parent's copy is kept: out of DVC's reach, and within that of a cluster's nodes."""
    shared = params.cluster.storage if os.environ.get("RAY_ADDRESS") else None
    return Path(shared or paths.CHECKPOINTS).expanduser().resolve() / "parents" / weights_sha256[:16]


def lineage_tags(config: dict[str, Any]) -> dict[str, str]:
    """Return the MLflow tags that name a saved model's parent, from the model's config.json."""
    parent = config.get("lineage", [{}])[0]
    return {f"parent_{key}": str(parent[key]) for key in ("weights_sha256", "name", "version") if key in parent}
