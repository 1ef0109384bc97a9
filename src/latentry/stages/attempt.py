"""An attempt at a stage: where its checkpoints lie, and the key of its MLflow run, both kept across interruptions."""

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

from latentry import project
from latentry.stages.stamps import code_stamp


@dataclass(frozen=True)
class Attempt:
    key: str
    folder: Path


@contextmanager
def attempt(stage: str, inputs: Any, storage: Path | None = None) -> Iterator[Attempt]:
    """Carry on the stage's last attempt if its `inputs` and code were the same. `storage` is a cluster's folder."""
    note, fingerprint = project.CHECKPOINTS / f"{stage}.json", project.digest([inputs, code_stamp(stage), str(storage)])
    with FileLock(project.CHECKPOINTS / f"{stage}.lock"):  # a stage can outlive a `dvc repro` that was killed
        if not note.exists() or project.read_json(note)["fingerprint"] != fingerprint:
            discard(stage)
            key = uuid.uuid4().hex
            folder = (storage or project.CHECKPOINTS) / f"{stage}-{key}"
            project.write_json(note, {"fingerprint": fingerprint, "key": key, "folder": str(folder)})
        found = project.read_json(note)
        Path(found["folder"]).mkdir(parents=True, exist_ok=True)
        yield Attempt(found["key"], Path(found["folder"]).resolve())


def discard(*stages: str) -> None:
    """A finished stage keeps its checkpoints until this is called, since DVC may be killed before it notes the end."""
    for stage in stages:
        if (note := project.CHECKPOINTS / f"{stage}.json").exists():
            found = project.read_json(note)
            if (folder := Path(found["folder"])).name == f"{stage}-{found['key']}":
                shutil.rmtree(folder, ignore_errors=True)
            note.unlink()


def provenance(stage: str, data_fingerprint: str) -> dict[str, str]:
    """The tags that say where a run came from."""
    commit = subprocess.run(["git", "rev-parse", "--verify", "-q", "HEAD"], capture_output=True, text=True, check=False)
    tags = {
        "stage": stage,
        "data_fingerprint": data_fingerprint,
        "code_fingerprint": code_stamp(stage),
        "mlflow.source.git.commit": commit.stdout.strip(),
        "mlflow.source.name": f"latentry {stage.replace('_', '-')}",
        "dvc_experiment": environ.get("DVC_EXP_NAME", ""),
    }
    return {name: value for name, value in tags.items() if value}
