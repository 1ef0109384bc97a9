"""Tell whether a project's source has changed, and keep what an earlier `fetch` settled: its images and its splits."""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from latentry import fileio
from latentry.config.added_and_removed import without_added_defaults
from latentry.config.imports import code_of
from latentry.config.schema import Params
from latentry.data.catalogue import CATALOGUE
from latentry.data.layout import split_of
from latentry.data.location import file_digests, find, fingerprint_of, is_path, locate, search
from latentry.data.selection import Selection
from latentry.data.source import FALLBACK_SIDE, SPLITS, Source
from latentry.errors import UserError
from latentry.project import paths

if TYPE_CHECKING:
    from latentry.data.sources.base import SourceReader

SET_ASIDE = paths.CHECKPOINTS / "fetched"  # since DVC deletes data/fetched before it runs `fetch`
DRAWN = Path("data/drawn-splits.json")  # which git tracks, so that every clone draws the same splits
MEMO = paths.CHECKPOINTS / "source.json"
NOTE = paths.FETCHED_FROM.name
WRITTEN = (
    *(paths.FETCHED, paths.PREPARED, paths.LATENTS, paths.FIGURES, paths.DIFFUSION),
    *(paths.MODEL, paths.MODEL_2D, paths.SEARCH, paths.AUTOENCODER, paths.DENOISER),
)


def locate_for_pipeline(source: str, home: Path = Path()) -> Path:
    """Resolve a source's path, and refuse one among the outputs of the pipeline in `home`, which DVC deletes."""
    path, glob = locate(source)
    for written in ((home / output).resolve() for output in WRITTEN):
        inside = written.is_relative_to(path) and Selection(glob).enters(written.relative_to(path).as_posix())
        if inside or path.is_relative_to(written):
            raise UserError(f"data.source overlaps {written}, which the pipeline rewrites. Keep the images elsewhere.")
    return path / glob


def read_source(params: Params) -> tuple["SourceReader", dict[str, str | bool]]:
    """Build the source, and hash all that decides its images: its files, or else its records, and a user's code."""
    from latentry.data.opening import select_reader  # the decoders are slow to import
    from latentry.data.records import records_digest
    from latentry.data.remote import Remote

    source = params.data.source
    if is_path(source):
        locate_for_pipeline(source)
    reader = select_reader(source, params.data.model_dump())
    if source in CATALOGUE:
        return reader, {}
    if isinstance(reader, Remote):
        return reader, reader.digests()
    digests = file_digests([find(str(place)).resolve() for place in reader.dependencies()], reader.selection, MEMO)
    if not is_path(source):
        records = "" if digests else records_digest(reader, f"data.source {source}")
        digests["/"] = fileio.digest([code_of([source]), records])
    return reader, digests


def fetch_fingerprint(params: Params) -> str:
    """Return a line that fingerprints the source's images, and one for the params that they are read with."""
    source = params.data.source
    if source not in CATALOGUE:
        source = earlier_fingerprint(params) or fingerprint_of(read_source(params)[1])
    return f"{source}\n{fileio.digest(fetch_settings(params))}"


def keep_for_fetch(params: Params, fingerprint: str) -> None:
    """Set the fetched images aside if `fetch` will need them: where the source is gone, or has changed."""
    if gone := earlier_fingerprint(params) is not None:
        print(f"data.source {params.data.source} is not on this machine, so the images fetched earlier are used.")
    note = fileio.read_json(paths.FETCHED_FROM) if paths.FETCHED_FROM.exists() else {}
    changed = note.get(fileio.digest(params.data.source)) != fingerprint.partition("\n")[0]
    set_aside(needed=gone or (changed and params.data.source not in CATALOGUE))


def fetch_settings(params: Params) -> dict[str, Any]:
    """Return the params that decide what `fetch` writes, as JSON gives them back."""
    values = without_added_defaults(params.flat("data"), Params().flat())
    del values["data.pixels"]
    return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}


def store() -> Path:
    """Return the folder that holds the images of the last finished `fetch`, if any does."""
    return paths.FETCHED if paths.FETCHED_FROM.exists() else SET_ASIDE


def write_note(params: Params, digests: dict[str, str | bool], source: Source) -> None:
    name = params.data.source
    drawn = [split for split in SPLITS[1:] if split not in source.given_splits]
    note = {fileio.digest(name): name if name in CATALOGUE else fingerprint_of(digests)}
    fileio.write_json(paths.FETCHED_FROM, note | {"params": fetch_settings(params), "drawn": drawn})


def _earlier_note(params: Params) -> dict[str, Any]:
    """Read the note of the last finished `fetch`. It is empty unless that was of the same `data.source`."""
    note = fileio.read_json(store() / NOTE) if (store() / NOTE).exists() else {}
    return note if fileio.digest(params.data.source) in note else {}


def earlier_fingerprint(params: Params) -> str | None:
    """Return the source's fingerprint when it was fetched, if its path is gone and its images are here."""
    source = params.data.source
    if not is_path(source) or search(source) or not (note := _earlier_note(params)):
        return None
    if changed := changed_settings(params, note):
        name, value = changed[0], json.dumps(note["params"].get(changed[0], Params().flat("data").get(changed[0])))
        raise UserError(
            f"data.source {source} is not on this machine, and its images were fetched with another {name}. "
            f"Bring the source here, or set {name} back to {value}."
        )
    return str(note[fileio.digest(source)])


def changed_settings(params: Params, note: dict[str, Any]) -> list[str]:
    """Name the params that differ from those in the note of a `fetch`."""
    wanted = fetch_settings(params)
    then = note.get("params", wanted)
    if then.get("data.size") is None and wanted["data.size"] == FALLBACK_SIDE and was_fetched_square():
        then = then | {"data.size": FALLBACK_SIDE}  # as `latentry upgrade` writes it
    return [name for name in wanted | then if then.get(name) != wanted.get(name)]


def was_fetched_square() -> bool:
    """Say whether the project's images have the size that release 0.3.0 gave to all large ones. Git may know alone."""
    if (images := store() / "images.npy").exists():
        shape = np.load(images, "r").shape
    else:
        shape = fileio.read_json(paths.METRICS).get("protocol", {}).get("shape", ()) if paths.METRICS.exists() else ()
    return tuple(shape[-2:]) == (FALLBACK_SIDE, FALLBACK_SIDE)


def keep_drawn_splits(source: Source, params: Params) -> Source:
    """Go on drawing a split that was drawn before the source began to give it, so that its images stay held out."""
    if source.published or source.ambiguity:
        return source
    kept = fileio.read_json(file) if (file := find(str(DRAWN))).exists() else []
    if new := [split for split in _drawn_earlier(params) if split in source.given_splits and split not in kept]:
        fileio.write_json(DRAWN, kept := [*kept, *new])
    if not (both := [split for split in SPLITS if split in source.given_splits and split in kept]):
        return source
    note = (
        f"The {' and '.join(both)} images that were drawn earlier stay held out, beside the source's own. Commit "
        f"{DRAWN}. To train on them instead, delete it and run `dvc repro --force fetch`."
    )
    return replace(source, given_splits=source.given_splits - set(both), notes=(*source.notes, note))


def _drawn_earlier(params: Params) -> list[str]:
    from latentry.data.fetched import Fetched

    note = _earlier_note(params)
    if not note or "drawn" in note:
        return note.get("drawn", [])
    # Release 0.3.0 did not note them. It drew the splits that have an image whose path names none.
    earlier = Fetched.open(store())
    rows = zip(earlier.rows["split"].tolist(), earlier.paths(), strict=True)
    drawn = {code for code, path in rows if code > 0 and not set(map(split_of, path.split("/"))) & set(SPLITS[1:])}
    return [SPLITS[code] for code in sorted(drawn)]


def set_aside(needed: bool) -> None:
    if paths.FETCHED_FROM.exists() or not needed:
        shutil.rmtree(SET_ASIDE, ignore_errors=True)
        if needed:
            _copy(paths.FETCHED, SET_ASIDE)


def restore(params: Params) -> bool:
    """Put the earlier images in data/fetched if their source is gone, and say whether it is."""
    if earlier_fingerprint(params) is None:
        return False
    if not paths.FETCHED_FROM.exists():
        shutil.rmtree(paths.FETCHED, ignore_errors=True)
        _copy(SET_ASIDE, paths.FETCHED)
    return True


def _copy(source: Path, target: Path) -> None:
    """Copy a fetched store by hard links. Its note comes last, since that says that the folder is whole."""
    shutil.copytree(source, target, ignore=shutil.ignore_patterns(NOTE), copy_function=_link)
    _link(source / NOTE, target / NOTE)


def _link(source: str | Path, target: str | Path) -> None:
    try:
        os.link(os.path.realpath(source), target)
    except OSError:  # a disk without hard links
        shutil.copyfile(source, target)
