"""Say when a change of latentry, and not of the user's params or images, would retrain. Keep the model if asked to."""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from latentry import fileio
from latentry.config.recipes import template_defaults
from latentry.errors import UserError
from latentry.project import paths
from latentry.project.fingerprints import stage_fingerprint
from latentry.project.graph import GRAPH, LOCK, Stages, md5, outputs, read_stages
from latentry.project.ownership import require_own

TRAINERS = ("train", "train-denoiser")
BEFORE = paths.CHECKPOINTS / "trained"  # what an interrupted run would change and DVC's cache cannot give back


def notice() -> str | None:
    """Call it with the fingerprints up to date."""
    graph, lock = _training_stages(), read_stages(LOCK)
    outdated = _outdated(graph, lock)
    if not _before_holds(lock) or not outdated:
        shutil.rmtree(BEFORE, ignore_errors=True)
    if not BEFORE.exists():
        if not (outdated and paths.MODEL.exists() and _only_latentry_changed(graph, lock)):
            return None
        _note_before(graph)
    elif not _same_params(graph, lock):
        return None
    effect = "trains the model again" if {*outdated} & {*TRAINERS} else "trains again if their results differ"
    return (
        f"The code or the list of params of {', '.join(outdated)} has changed since this project's model was trained, "
        f"so `dvc repro` {effect}. Registered versions stay.\n"
        f"To keep the trained model, stop any run (Ctrl-C) and run `{paths.command('upgrade --keep-model')}`."
    )


def keep_model() -> str:
    """Have DVC take the outputs that were trained earlier for those of today's code."""
    graph, lock = _training_stages(), read_stages(LOCK)
    if not _before_holds(lock) and not notice():
        if _outdated(graph, lock):
            raise UserError(
                "The model cannot be kept: it is not here, or was trained with other params or images. "
                "Run `dvc pull`, or put the params back, and try again."
            )
        return "This latentry would not retrain anything."
    lock = read_stages(BEFORE / LOCK)
    if not _same_params(graph, lock):
        raise UserError("The model cannot be kept: it was trained with other params. Put them back, and try again.")
    stages = [name for name in graph if name in lock]
    require_own(stages)
    shutil.copytree(BEFORE, Path(), dirs_exist_ok=True, ignore=shutil.ignore_patterns(paths.FINGERPRINTS.name))
    for command in ("checkout", "commit"):
        if subprocess.run([sys.executable, "-m", "dvc", command, "--force", *stages], check=False).returncode:
            raise UserError(f"`dvc {command}` failed, so the model is not kept yet. Fix that, and try again.")
    shutil.rmtree(BEFORE)
    return f"Kept the outputs of {', '.join(stages)}. Run `dvc repro` for the other stages, and commit dvc.lock."


def _training_stages() -> Stages:
    """The stages that train, and those that they depend on."""
    graph = {name: stage for name, stage in read_stages(GRAPH).items() if not stage.get("always_changed")}
    found = [name for name in (*TRAINERS, "train-2d") if name in graph]
    for name in found:
        deps = [Path(dep) for dep in graph[name].get("deps", ())]
        for other, stage in graph.items():
            if other not in found and any(dep.is_relative_to(out) for dep in deps for out in outputs(stage)):
                found.append(other)
    return {name: stage for name, stage in graph.items() if name in found}


def _outdated(graph: Stages, lock: Stages) -> list[str]:
    def differs(name: str) -> bool:
        deps, (then, now) = _deps(lock[name]), _params(graph[name], lock[name])
        fingerprints = [path for path in deps if path.parent == paths.FINGERPRINTS and path.exists()]
        return then.keys() != now.keys() or any(md5(path) != deps[path] for path in fingerprints)

    return [name for name in graph if name in lock and differs(name)] if "train" in lock else []


def _only_latentry_changed(graph: Stages, lock: Stages) -> bool:
    """And the last run went to its end: each stage ran on what the one before it gave."""
    made = {Path(out["path"]): out.get("md5") for stage in lock.values() for out in stage.get("outs", ())}
    deps = [dep for name in graph for dep in _deps(lock.get(name, {})).items() if dep[0].parent != paths.FINGERPRINTS]
    if any((made.get(path) or (path.is_file() and md5(path))) != digest for path, digest in deps):
        return False
    if not (paths.FETCHED_FROM.exists() and paths.TRAINING.exists()):
        return False
    same_images = _outside(paths.FINGERPRINTS / "fetch")[0] in fileio.read_json(paths.FETCHED_FROM).values()
    same_code = fileio.read_json(paths.TRAINING)["tags"].get("code_fingerprint") == stage_fingerprint("train")[0]
    other_pretrained = same_code and md5(paths.FINGERPRINTS / "train") not in _deps(lock["train"]).values()
    return same_images and not other_pretrained and _same_params(graph, lock)


def _same_params(graph: Stages, lock: Stages) -> bool:
    """Apart from new ones at their defaults."""
    defaults = YAML(typ="safe").load(fileio.to_json(template_defaults()))
    pairs = (_params(stage, lock[name]) for name, stage in graph.items() if name in lock)
    return all({n: defaults[n] for n in now if n in defaults} | then == now for then, now in pairs)


def _params(stage: dict[str, Any], locked: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """A stage's params by dotted name: when it ran, and now."""
    names = [f"{name}." for name in stage.get("params", ()) if isinstance(name, str)]
    values = _flat(YAML(typ="safe").load(paths.PARAMS.read_bytes()))
    now = {name: value for name, value in values if f"{name}.".startswith(tuple(names))}
    return dict(_flat(locked.get("params", {}).get(paths.PARAMS.name, {}))), now


def _flat(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        yield from _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else [(f"{prefix}{key}", value)]


def _deps(locked: dict[str, Any]) -> dict[Path, str]:
    return {Path(dep["path"]): dep.get("md5") for dep in locked.get("deps", ())}


def _outside(fingerprint: Path) -> list[str]:
    """The lines after the code's fingerprint."""
    return fingerprint.read_text().splitlines()[1:]


def _note_before(graph: Stages) -> None:
    uncached = [path for stage in graph.values() for path, cached in outputs(stage).items() if not cached]
    files = [*filter(Path.is_file, uncached), *paths.FINGERPRINTS.iterdir(), LOCK]
    fileio.write_files({BEFORE / file: file.read_bytes() for file in files})


def _before_holds(lock: Stages) -> bool:
    """Until a new model is trained, or the images change."""
    before, fingerprints = read_stages(BEFORE / LOCK), [paths.FINGERPRINTS / name for name in ("fetch", "train")]
    same_models = bool(before) and all(before.get(name) == lock.get(name) for name in TRAINERS)
    return same_models and all(_outside(BEFORE / fingerprint) == _outside(fingerprint) for fingerprint in fingerprints)
