"""Run a stage so that it is alone, deletes nothing of the user's, and is locked only with the inputs that it used."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from ruamel.yaml.error import YAMLError

from latentry import fileio
from latentry.config.file import load_yaml, read_params
from latentry.config.imports import without_reloading
from latentry.config.validation import flatten
from latentry.errors import UserError
from latentry.project import paths
from latentry.project.dvc_cache import link_to_cache
from latentry.project.fingerprints import inputs_fingerprint
from latentry.project.graph import GRAPH, read_stages, template_stages
from latentry.project.ownership import recorded_digests, recording, require_own


def run_stage(command: str, work: Callable[[], None]) -> None:
    """Run `work` as the stage whose `cmd` in dvc.yaml is `command`."""
    stage = next(name for name, stage in template_stages().items() if stage["cmd"] == command)
    if not paths.PARAMS.exists():
        work()  # which says so
        return
    # DVC deletes a stage's outputs before it runs the stage, so the stages before it have to look at them.
    declared = [name for name in read_stages(GRAPH) if name != "check"]
    if stage == "check":
        require_idle()
        require_own(declared)
        link_to_cache(recorded_digests(declared), add=False)  # as after `dvc pull`
        work()  # second, since it may link to outputs, which would have them hashed again
    elif "DVC_STAGE" in os.environ:
        with _exclusive(stage), _unchanged_inputs(stage), recording(stage), without_reloading():
            work()
        require_own(declared)
        link_to_cache(recorded_digests([stage]), add=True)
    else:
        with _exclusive(stage), recording(stage), without_reloading():
            work()


def require_idle() -> None:
    """Refuse if a stage of this pipeline is running, as one still is after its `dvc repro` was killed."""
    for stage in template_stages():
        if _process_file(stage).exists():
            with _exclusive(stage):
                pass


@contextmanager
def _exclusive(stage: str) -> Iterator[None]:
    """Hold the stage's lock, or say which process does."""
    try:
        lock = FileLock(paths.CHECKPOINTS / f"{stage}.lock").acquire(timeout=1)
    except Timeout:
        process = fileio.read_json(_process_file(stage))
        raise UserError(
            f"Process {process} is still running `{template_stages()[stage]['cmd']}` here. Wait for it, or end it "
            f"with `kill {process}`. Then run again: training carries on from its last checkpoint."
        ) from None
    with lock:
        fileio.write_json(_process_file(stage), os.getpid())
        try:
            yield
        finally:
            _process_file(stage).unlink(missing_ok=True)


def _process_file(stage: str) -> Path:
    return paths.CHECKPOINTS / f"{stage}.pid"


@contextmanager
def _unchanged_inputs(stage: str) -> Iterator[None]:
    """Fail the stage if its inputs change. DVC would lock it with the params as they are when it ends."""
    files = [Path(dep) for dep in template_stages()[stage]["deps"] if Path(dep).parent == paths.FINGERPRINTS]
    if not (files and files[0].exists()):  # it runs every time, or from a dvc.yaml without `check`
        yield
        return
    before, params = _locked_params(stage), read_params(paths.PARAMS)
    checked = files[0].read_text().splitlines()[1:]

    def is_as_checked() -> bool:
        with suppress(UserError):  # the user's code no longer imports
            return inputs_fingerprint(files[0].name, params).splitlines() == checked
        return False

    if not is_as_checked():
        raise UserError(f"Code, files or params that {stage} uses have changed since `check` ran. Run `dvc repro`.")
    yield
    after = _locked_params(stage)
    changed = [name for name in before | after if before.get(name, ...) != after.get(name, ...)]
    if changed or not is_as_checked():
        what = f"{changed[0]} in {paths.PARAMS}" if changed else "Your code or one of your files"
        raise UserError(
            f"{what} changed while {stage} ran, so its result is not recorded. Run `dvc repro` to use the change. "
            "Or undo it first: finished training is kept, and is not done again."
        )


def _locked_params(stage: str) -> dict[str, Any]:
    """Read the params that DVC would lock the stage with, by dotted name."""
    listed = tuple(f"{name}." for name in template_stages()[stage].get("params", ()))
    with suppress(YAMLError):  # the file is half edited
        values = flatten(load_yaml(paths.PARAMS.read_bytes()) or {})
        return {name: value for name, value in values if f"{name}.".startswith(listed)}
    return {}
