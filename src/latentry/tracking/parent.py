"""Settle which model `train.init_from` stands for, and keep a copy of it that no stage deletes.

`models/vae` and the project's own `NAME@champion` come to name the run's own result. So a lineage records a
fingerprint of the params and images, and while that holds, such a name stands for the same parent as before.
"""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from latentry import fileio
from latentry.config.added_and_removed import without_added_defaults
from latentry.config.file import read_params
from latentry.config.resolve import ORIGIN, replaced_by_parent, require_parents_pixels, with_parents_model
from latentry.config.schema import Params
from latentry.config.space import searched
from latentry.config.validation import flatten
from latentry.data import location
from latentry.data.source import FALLBACK_SIDE
from latentry.errors import UserError
from latentry.models.folder import CONFIG, TRAINED_ON, WEIGHTS, read_config
from latentry.project import paths
from latentry.project.fetched_earlier import WRITTEN, fetch_fingerprint
from latentry.project.inputs import PARENT_NOTE, copy_folder, parent_folder, parent_note, read_inputs
from latentry.project.resumable import training_params
from latentry.record import show
from latentry.tracking.locate import registered, resolved

DECIDING = ("seed", "data", "model", "objective", "train", "selection", "tune")


def settle_parent(need_files: bool = True) -> None:
    """Write the note that later stages read. A run that is up to date needs no files of its parent, as in a clone."""
    params = read_params(paths.PARAMS)
    if not (name := params.train.init_from):
        return
    before, path = parent_note(params), Path(name).expanduser()
    rewritten = any(path.resolve().is_relative_to(output.resolve()) for output in WRITTEN)
    if rewritten and not (path / CONFIG).exists():  # DVC deletes a stage's outputs before it runs the stage
        if not before:
            raise UserError(f"train.init_from: {name} is not here. Run `dvc checkout` or `dvc pull`, then `dvc repro`.")
        name = str(copy_folder(params, before["latest"]))
    elif location.find(name).exists():
        name = str(location.find(name))
    config, where = keep_copy(name, partial(copy_folder, params))
    require_parents_pixels(params.data.pixels, config["pixels"])
    with_parents_model(params, config["model"])  # refuses code that is not trusted

    fingerprint, earlier_fingerprint = _training_fingerprints(params)
    known, origin = {fingerprint, earlier_fingerprint}, config.get("lineage", [{}])[0]
    if params.data.size == FALLBACK_SIDE == config["shape"][1] == config["shape"][2]:  # as `latentry upgrade` writes it
        with suppress(UserError):
            known.add(_training_fingerprints(params.replace({"data.size": None}))[1])
    if not ((rewritten or where) and origin.get("training_fingerprint") in known):
        origin = {"weights_sha256": config["weights_sha256"], **where, "training_fingerprint": fingerprint}
    note = {"origin": origin, "model": config["model"], "latest": config["weights_sha256"]}
    fileio.write_json(PARENT_NOTE, note | {"init_from": params.train.init_from})
    if need_files:
        if not parent_folder(params).exists():
            _fetch_again(params, origin)
        fileio.write_json(parent_folder(params) / ORIGIN, origin)


def _training_fingerprints(params: Params) -> tuple[str, str]:
    """Fingerprint the params and images that decide the weights: as today's models record it, and as 0.3.0's do."""
    values, images = params.flat(*DECIDING), fetch_fingerprint(params)
    del values["data.source"]
    defaults = Params().flat()  # left out, so that a param that a later release adds changes no fingerprint
    changed = {name: value for name, value in values.items() if name not in defaults or value != defaults[name]}
    earlier = without_added_defaults(values, defaults)
    earlier |= {"objective.perceptual": 0.0} | dict(flatten(params.space, "tune.space."))
    return fileio.digest([training_params(changed, params), searched(params), images]), fileio.digest([earlier, images])


@contextmanager
def temporary_parent(name: str) -> Iterator[Path]:
    """Yield a temporary copy of a parent for `latentry.fit`, which has no project to keep one in."""
    with tempfile.TemporaryDirectory(prefix="latentry-") as scratch:
        folder = Path(scratch, "parent")
        config, where = keep_copy(name, lambda _: folder)
        fileio.write_json(folder / ORIGIN, {"weights_sha256": config["weights_sha256"], **where})
        yield folder


def keep_copy(name: str, place: Callable[[str], Path]) -> tuple[dict[str, Any], dict[str, str | int]]:
    """Copy a VAE to the `place` for its weights' hash. Return its config, and any registered name and version."""
    try:
        with resolved(name) as (folder, where):
            config = read_config(folder)
            if config.get("kind") != "vae" or not {"model", "shape", "pixels"} <= config.keys():
                raise UserError(f"it must be a VAE, not a {config.get('kind')}. Name a VAE.")
            target = place(config["weights_sha256"])
            if not target.exists():
                names = {CONFIG, WEIGHTS, *config.get("files", ())}
                own = [file for file in folder.rglob("*") if file.relative_to(folder).as_posix() in names]
                shutil.rmtree(draft := target.with_suffix(".draft"), ignore_errors=True)
                fileio.write_files({draft / file.relative_to(folder): file.read_bytes() for file in own})
                draft.rename(target)
    except UserError as error:
        raise UserError(f"train.init_from: {error}") from None
    if where and config["format_version"] < 3 and not (target / TRAINED_ON).exists():
        with registered(f"{where['name']}/{where['version']}") as (registry, version):
            np.save(target / TRAINED_ON, registry.trained_on(version))  # 0.2.0 kept the digests in the registry alone
    return config, where


def describe_parent() -> str:
    """Say which model training goes on from, and which params it replaces."""
    params = read_params(paths.PARAMS)
    note = parent_note(params)
    origin, replaced = note["origin"], replaced_by_parent(params, note["model"])
    which = f"{origin['name']} version {origin['version']}" if "name" in origin else params.train.init_from
    text = f"Going on from {which} (weights {origin['weights_sha256'][:8]}), with its `model` params"
    changes = ", ".join(f"{name} {show(own)} -> {show(theirs)}" for name, (own, theirs) in replaced.items())
    return f"{text}: {changes}." if changes else f"{text}."


def _fetch_again(params: Params, origin: dict[str, Any]) -> None:
    """Copy the parent from the registry, on a machine that never held it. Every models/vae is registered."""
    from latentry.tracking import store
    from latentry.tracking.registry import WEIGHTS_TAG, Registry

    with suppress(UserError), store.connect() as client:
        name = origin.get("name") or params.registry.name or read_inputs()[0].model_name
        for version in Registry(client, name).versions(f" AND tags.{WEIGHTS_TAG} = '{origin[WEIGHTS_TAG]}'")[:1]:
            keep_copy(f"models:/{name}/{version.version}", partial(copy_folder, params))
    if not parent_folder(params).exists():
        raise UserError(
            f"train.init_from: {params.train.init_from} is this run's own result, and the model that it went on from "
            "is neither here nor in the registry. Name that model's folder, or change the seed to go on from this."
        )
