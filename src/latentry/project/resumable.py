"""Keep a stage's recent training runs, so that a run with the same inputs carries on from its checkpoints.

A finished run is kept too, so running its stage again costs no training. .checkpoints/STAGE.json lists the runs.
"""

import json
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from latentry import fileio
from latentry.config.added_and_removed import without_added_defaults
from latentry.config.components import known_options
from latentry.config.file import read_params
from latentry.config.schema import Params
from latentry.console import say
from latentry.project import paths
from latentry.project.fingerprints import results_version, users_fingerprint
from latentry.project.inputs import as_trained

HOW_COMPUTED = ("train.accumulate", "train.workers", "train.device", "train.cuda_graph")
KEPT_UNFINISHED, KEPT_FINISHED = 2, 1  # runs of a stage, besides its current one


@dataclass
class ResumableRun:
    key: str  # of its MLflow run
    folder: Path
    inputs: dict[str, Any] = field(default_factory=dict)  # all that decides its weights, by the name that messages use
    micro_batches: int | None = None  # in a batch, where a null train.batch_size makes its size follow them
    fingerprint: str = ""  # of all its params and code, with those that do not decide its weights
    finished: bool = False


@contextmanager
def resumable(
    stage: str, values: dict[str, Any], data_fingerprints: list[str], storage: Path | None = None
) -> Iterator[ResumableRun]:
    """Yield the stage's earlier run with these params, images and code, or a new one.

    `values` are the run's params by dotted name, and `storage` is a cluster's folder for checkpoints.
    """
    wanted, runs = _new_run(stage, values, data_fingerprints, storage), _read_runs(stage)
    if runs and "source" in runs[0].inputs:
        _carry_over(stage, runs[0], wanted, values, storage)
    run = next((run for run in runs if _can_resume(stage, run, wanted)), wanted)
    if runs and runs[0] is not run and _was_interrupted(runs[0]):
        then, now = runs[0].inputs, wanted.inputs
        changed = next((name for name in now | then if then.get(name) != now.get(name)), "its batch size")
        say(
            f"The unfinished run cannot be resumed, since {changed} changed. Its checkpoint is set aside in "
            f"{runs[0].folder}, and is used again if you undo the change."
        )
    if run.finished:
        say("This run has finished before, so nothing is trained again.")
        if run.fingerprint != wanted.fingerprint:
            run.key = wanted.key  # an MLflow run's params cannot be changed
    elif run.micro_batches != wanted.micro_batches and _was_interrupted(run):
        say("The run keeps the batch size that it began with. To train with another, set train.batch_size.")
    run.micro_batches, run.fingerprint = wanted.micro_batches, wanted.fingerprint
    run.folder.mkdir(parents=True, exist_ok=True)
    if storage and run.folder.parent != storage:  # it began on one worker, and all nodes must now see it
        run.folder = Path(shutil.move(run.folder, storage / run.folder.name))
    runs = [run, *_pruned(stage, [other for other in runs if other is not run])]
    _write_runs(stage, runs)
    yield ResumableRun(run.key, run.folder.resolve())
    run.finished = True
    _write_runs(stage, runs)


def training_params(values: dict[str, Any], params: Params) -> dict[str, Any]:
    """Return the `values` that decide what is trained: not how a step is computed, nor the sampler fitted after it."""
    of_samplers = [name for name, (_, component) in known_options(params).items() if component.kind == "sampler"]
    return {name: value for name, value in values.items() if name not in (*HOW_COMPUTED, "model.sampler", *of_samplers)}


def _new_run(stage: str, values: dict[str, Any], data_fingerprints: list[str], storage: Path | None) -> ResumableRun:
    params, key = as_trained(read_params(paths.PARAMS)), uuid.uuid4().hex
    inputs = {
        "latentry": results_version(stage, params),
        **training_params(values, params),
        "the images": data_fingerprints,
        "your code or the starting weights": users_fingerprint(stage, params, without=("sampler",)),
    }
    run = ResumableRun(key, (storage or paths.CHECKPOINTS) / f"{stage}-{key}", json.loads(fileio.to_json(inputs)))
    run.fingerprint = fileio.digest([values, users_fingerprint(stage, params)])
    if "train.batch_size" in values and values["train.batch_size"] is None:
        run.micro_batches = values["train.accumulate"] * values["train.workers"]
    return run


def _carry_over(
    stage: str, run: ResumableRun, wanted: ResumableRun, values: dict[str, Any], storage: Path | None
) -> None:
    """Give a run of release 0.3.0 the `wanted` inputs, if that release would have fingerprinted them as it did."""
    params = as_trained(read_params(paths.PARAMS))
    then = without_added_defaults(values, Params().flat())
    if "train.crop" in values:
        then["objective.perceptual"] = then.pop("objective.losses.perceptual", 0.0)
        if stage != "train_2d" and params.train.crop == "auto":
            then["train.crop"] = "auto"
    code = [run.inputs["source"], users_fingerprint(stage, params)]
    fingerprint = fileio.digest([[then, wanted.inputs["the images"]], code, str(storage)])
    if wanted.inputs["latentry"] == "1" and fingerprint == run.fingerprint:
        run.inputs, run.micro_batches = wanted.inputs, wanted.micro_batches


def _can_resume(stage: str, run: ResumableRun, wanted: ResumableRun) -> bool:
    if run.inputs != wanted.inputs:
        return False
    if run.micro_batches == wanted.micro_batches:
        return True
    # A null train.batch_size now stands for another size. Unfinished training goes on with its own, and a finished
    # search's winner stands. But trials of two sizes do not compare, and finished weights are not those now asked for.
    return run.finished if stage == "tune" else not run.finished


def _was_interrupted(run: ResumableRun) -> bool:
    return not run.finished and any(run.folder.iterdir())


def _pruned(stage: str, runs: list[ResumableRun]) -> list[ResumableRun]:
    """Delete the oldest of `runs`, which are newest first, and return the others."""
    kept = [run for run in runs if _was_interrupted(run)][:KEPT_UNFINISHED]
    kept += [run for run in runs if run.finished][:KEPT_FINISHED]
    for run in runs:
        if run not in kept and run.folder.name.startswith(f"{stage}-"):
            shutil.rmtree(run.folder, ignore_errors=True)
    return kept


def _read_runs(stage: str) -> list[ResumableRun]:
    """Read the stage's runs whose folders are still there, the current one first."""
    path = paths.CHECKPOINTS / f"{stage}.json"
    entries = fileio.read_json(path) if path.exists() else []
    if isinstance(entries, dict):  # release 0.3.0 kept one run
        entries = [entries]
    runs = [ResumableRun(**entry | {"folder": Path(entry["folder"])}) for entry in entries]
    return [run for run in runs if run.folder.exists()]


def _write_runs(stage: str, runs: list[ResumableRun]) -> None:
    fileio.write_json(paths.CHECKPOINTS / f"{stage}.json", [asdict(run) | {"folder": str(run.folder)} for run in runs])
