"""Keep the images that were fetched earlier: where their source is gone, as in a clone, or has changed in part."""

import json
import os
import shutil
from pathlib import Path
from typing import Any

from latentry import fileio
from latentry.config.schema import Params
from latentry.data.catalogue import CATALOGUE
from latentry.data.location import find
from latentry.errors import UserError
from latentry.project import paths
from latentry.project.graph import LOCK, read_stages

SET_ASIDE = paths.CHECKPOINTS / "fetched"  # since DVC deletes data/fetched before it runs `fetch`


def fetch_settings(params: Params) -> dict[str, Any]:
    """The params that decide what `fetch` writes, as JSON gives them back."""
    values = {name: value for name, value in params.flat("data").items() if name != "data.pixels"}
    return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}


def earlier_fingerprint(params: Params) -> str | None:
    """The source's fingerprint when it was fetched, if the source is gone and its images are here."""
    source = params.data.source
    notes = [note for note in (paths.FETCHED_FROM, SET_ASIDE / paths.FETCHED_FROM.name) if note.exists()]
    if source in CATALOGUE or find(source).exists() or not notes:
        return None
    note = fileio.read_json(notes[0])
    if fileio.digest(source) not in note:
        return None
    recorded = note.get("params") or read_stages(LOCK).get("fetch", {}).get("params", {}).get(paths.PARAMS.name, {})
    wanted = fetch_settings(params)
    then = fetch_settings(Params()) | recorded if recorded else wanted
    if changed := [name for name, value in wanted.items() if then[name] != value]:
        name, value = changed[0], json.dumps(then[changed[0]])
        raise UserError(
            f"data.source {source} is not on this machine, and its images were fetched with another {name}. "
            f"Bring the source here, or set {name} back to {value}."
        )
    return str(note[fileio.digest(source)])


def is_of_other_files(params: Params, fingerprint: str) -> bool:
    """Whether the source is a folder that has changed, so that `fetch` will run and can reuse some of its images."""
    if params.data.source in CATALOGUE or not find(params.data.source).is_dir():
        return False
    note = fileio.read_json(paths.FETCHED_FROM) if paths.FETCHED_FROM.exists() else {}
    return note.get(fileio.digest(params.data.source)) != fingerprint


def set_aside(needed: bool) -> None:
    if paths.FETCHED_FROM.exists() or not needed:
        shutil.rmtree(SET_ASIDE, ignore_errors=True)
        if needed:
            _copy(paths.FETCHED, SET_ASIDE)


def restore(params: Params) -> bool:
    """Whether data/fetched now holds the earlier images, in place of a source that is gone."""
    if earlier_fingerprint(params) is None:
        return False
    if not paths.FETCHED_FROM.exists():
        shutil.rmtree(paths.FETCHED, ignore_errors=True)
        _copy(SET_ASIDE, paths.FETCHED)
    return True


def _copy(source: Path, target: Path) -> None:
    """source.json comes last, since it says that the folder is whole."""
    note = paths.FETCHED_FROM.name
    shutil.copytree(source, target, ignore=shutil.ignore_patterns(note), copy_function=_link)
    _link(source / note, target / note)


def _link(source: str | Path, target: str | Path) -> None:
    try:
        os.link(os.path.realpath(source), target)
    except OSError:  # a disk without hard links
        shutil.copyfile(source, target)
