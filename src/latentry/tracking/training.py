"""Track a stage's training in MLflow, as one run however often it is interrupted."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from latentry import fileio
from latentry.data.prepared import Prepared
from latentry.project.provenance import run_tags
from latentry.project.resumable import resumable
from latentry.record import Record
from latentry.reporting.terminal import show_training
from latentry.tracking.images import ImageLog
from latentry.tracking.runs import Tracker, tracker
from latentry.training.loop import Epoch
from latentry.training.run import TrainingRun
from latentry.training.vae_run import VaeRun


@dataclasses.dataclass(frozen=True)
class TrackedTraining:
    record: Record
    checkpoint: Path
    runs: Tracker
    data: Prepared

    def log(self, epoch: Epoch) -> None:
        if epoch["epoch"] > len(self.record.curves):
            self.record.curves.append(epoch)
            self.runs.follow(self.record)

    def train(self, run: TrainingRun) -> None:
        self.record.tags |= run.resolved | {"length_param": run.length_param}
        if isinstance(run, VaeRun):
            images = ImageLog(run, self.data, partial(self.runs.log_images, self.record))

            def heard(epoch: Epoch) -> None:
                self.log(epoch)
                images.during(epoch)

            images.before()
            show_training(run, heard)
            images.after()
        else:
            show_training(run, self.log)
        if run.diverged:
            self.record.tags["diverged"] = run.diverged
        epochs = sum(loop.steps / loop.per_epoch for loop in run.loops)
        self.record.results |= {"epochs_trained": round(epochs, 2), "steps_trained": run.steps}
        self.record.results["seconds_training"] = run.seconds
        if run.best:
            self.record.results["best_epoch"] = run.best["epoch"]


@contextmanager
def tracked_training(
    stage: str,
    name: str,
    values: dict[str, Any],
    experiment: str,
    data: Prepared,
    record_path: Path,
    storage: Path | None = None,
) -> Iterator[TrackedTraining]:
    """Open a stage's run with the params `values`, and write its record to `record_path` if the block succeeds."""
    with resumable(stage, values, data.fingerprints_to_resume, storage) as current:
        record = Record(current.key, name, values, run_tags(stage, data.fingerprint))
        with tracker(experiment) as runs, runs.running(record):
            yield TrackedTraining(record, current.folder / "state.safetensors", runs, data)
            fileio.write_json(record_path, dataclasses.asdict(record) | {"status": "FINISHED"})
