"""A resumable run of a stage: its checkpoints and the key of its MLflow run are kept across interruptions."""

import shutil
import subprocess
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from os import environ
from pathlib import Path
from typing import Any

from filelock import FileLock

from latentry import fileio
from latentry.project import paths
from latentry.project.fingerprints import stage_fingerprint


@dataclass(frozen=True)
class ResumableRun:
    key: str
    folder: Path


@contextmanager
def resumable_run(stage: str, inputs: Any, storage: Path | None = None) -> Iterator[ResumableRun]:
    """Carry on the stage's last run if its `inputs` and code were the same. `storage` is a cluster's folder."""
    note, fingerprint = (
        paths.CHECKPOINTS / f"{stage}.json",
        fileio.digest([inputs, stage_fingerprint(stage), str(storage)]),
    )
    with FileLock(paths.CHECKPOINTS / f"{stage}.lock"):  # a stage can outlive a `dvc repro` that was killed
        if not note.exists() or fileio.read_json(note)["fingerprint"] != fingerprint:
            discard(stage)
            key = uuid.uuid4().hex
            folder = (storage or paths.CHECKPOINTS) / f"{stage}-{key}"
            fileio.write_json(note, {"fingerprint": fingerprint, "key": key, "folder": str(folder)})
        found = fileio.read_json(note)
        Path(found["folder"]).mkdir(parents=True, exist_ok=True)
        yield ResumableRun(found["key"], Path(found["folder"]).resolve())


def discard(*stages: str) -> None:
    """A finished stage keeps its checkpoints until this is called, since DVC may be killed before it notes the end."""
    for stage in stages:
        if (note := paths.CHECKPOINTS / f"{stage}.json").exists():
            found = fileio.read_json(note)
            if (folder := Path(found["folder"])).name == f"{stage}-{found['key']}":
                shutil.rmtree(folder, ignore_errors=True)
            note.unlink()


def provenance(stage: str, data_fingerprint: str) -> dict[str, str]:
    """The tags that say where a run came from."""
    commit = subprocess.run(["git", "rev-parse", "--verify", "-q", "HEAD"], capture_output=True, text=True, check=False)
    tags = {
        "stage": stage,
        "data_fingerprint": data_fingerprint,
        "code_fingerprint": stage_fingerprint(stage)[0],
        "mlflow.source.git.commit": commit.stdout.strip(),
        "mlflow.source.name": f"latentry {stage.replace('_', '-')}",
        "dvc_experiment": environ.get("DVC_EXP_NAME", ""),
    }
    return {name: value for name, value in tags.items() if value}
