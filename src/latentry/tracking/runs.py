"""Bring MLflow's runs into line with records. Doing so twice changes nothing, so any gap can be filled later."""

import dataclasses
import math
import os
import re
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property
from pathlib import Path

import psutil
from PIL import Image

from latentry import fileio
from latentry.console import say
from latentry.record import Record
from latentry.tracking import store
from latentry.tracking.datasets import split_inputs
from latentry.tracking.differences import distinct_name
from latentry.tracking.mlflow_environment import MlflowClient, entities
from latentry.tracking.system_metrics import system_metrics

KEY, RECORDED, EVALUATED, PROCESS = (f"latentry.{name}" for name in ("key", "recorded", "evaluated", "process"))
DESCRIPTION = "mlflow.note.content"
# What people do not compare stays in the record alone.
NOT_CURVES = (
    r"epoch|progress|settled|score|averaged|skipped_steps|group_means|validation_active_units|.+_(started|stderr)"
)
NOT_RESULTS = ("score", "steps_trained", "best_epoch")
NAMED_BY_DIFFERENCE = ("train", "train_2d", "denoiser")
SECONDS_BETWEEN_SYNCS = 3.0
EPOCHS_PER_BATCH = 50


class Tracker:
    def __init__(self, client: MlflowClient, experiment: str) -> None:
        self.client, self.experiment = client, store.experiment_id(client, experiment)
        self.host = fileio.digest(socket.gethostname())
        self.lost = False
        self._open: dict[str, tuple[str, int]] = {}  # by key: the run's id, and the epochs that it has
        self._next_sync: dict[str, float] = {}

    @cached_property
    def inputs(self) -> dict[str, entities.DatasetInput]:
        return split_inputs()

    def sync(self, record: Record, parent: Record | None = None) -> str:
        """Make or complete the record's run, and return its id."""
        state, ended = fileio.digest(dataclasses.asdict(record)), None
        if record.key not in self._open:
            run = self.find(record.key)
            if run and run.data.tags.get(RECORDED) == state and run.info.status == record.status:
                return str(run.info.run_id)
            ended = run.info.end_time if run and run.info.status == "FINISHED" else None
            self._open[record.key] = self._reopen(run) if run else (self._create(record, parent), 0)
            params = [entities.Param(name, str(value)) for name, value in record.params.items()]
            known = run.data.params if run else {}
            self.client.log_batch(self._open[record.key][0], params=[p for p in params if p.key not in known])
        run_id, logged = self._open[record.key]
        for start in range(logged, len(record.curves), EPOCHS_PER_BATCH):
            epochs = range(start, min(start + EPOCHS_PER_BATCH, len(record.curves)))
            self.client.log_batch(run_id, [point for number in epochs for point in _curve_metrics(record, number)])
            self._open[record.key] = (run_id, start + len(epochs))
        if record.status != "RUNNING":
            self.client.set_terminated(run_id, record.status, ended)
            results = {name: value for name, value in record.results.items() if name not in NOT_RESULTS}
            self.client.log_batch(run_id, _metrics(results), tags=_tags(record.tags | {RECORDED: state}))
        return run_id

    def sync_all(self, parent: Record, *children: Record) -> str:
        """Make or complete the runs of a search and its trials, and return the search's id."""
        parent_id = self.sync(parent)
        query = f"tags.`mlflow.parentRunId` = '{parent_id}' AND attributes.status != 'RUNNING'"
        done = {run.data.tags.get(RECORDED) for run in store.every(self.client.search_runs, [self.experiment], query)}
        for child in children:
            if fileio.digest(dataclasses.asdict(child)) not in done:
                self.sync(child, parent)
        return parent_id

    def is_open(self, record: Record) -> bool:
        return record.key in self._open

    def follow(self, record: Record, parent: Record | None = None) -> None:
        """Update a run during training, too rarely to slow it. A store that fails does not stop the training."""
        if self.lost or (record.status == "RUNNING" and time.monotonic() < self._next_sync.get(record.key, 0)):
            return
        with self._tolerating():
            self.sync(record, parent)
        self._next_sync[record.key] = time.monotonic() + SECONDS_BETWEEN_SYNCS

    def log_images(self, record: Record, images: dict[str, Image.Image], epoch: int) -> None:
        for key, image in images.items():
            if self.is_open(record) and not self.lost:
                with self._tolerating():
                    self.client.log_image(self._open[record.key][0], image, key=key, step=epoch, synchronous=True)

    @contextmanager
    def running(self, record: Record) -> Iterator[None]:
        """Keep the record's run open within the block, and end it as finished, failed or killed."""
        self.follow(record)
        is_logged = self.is_open(record) and not self.lost
        try:
            with system_metrics(self.client, self._open[record.key][0]) if is_logged else nullcontext():
                yield
            record.status = "FINISHED"
        except Exception as error:
            record.status, record.tags["error"] = "FAILED", store.scrub(str(error))[:1000]
            raise
        finally:
            record.status = "KILLED" if record.status == "RUNNING" else record.status
            self.follow(record)

    def attach(
        self,
        run_id: str,
        metrics: dict[str, dict[str, float]],
        files: dict[Path, str],
        tags: dict[str, str] | None = None,
        model_id: str | None = None,
    ) -> None:
        """Log an evaluation, unless the run has just this: a model's metrics by split, and files by their folders."""
        state = fileio.digest([metrics, model_id, {path.name: fileio.file_digest(path) for path in files}])
        wanted = {f"{folder}/{path.name}".lstrip("/") for path, folder in files.items()}
        if self.client.get_run(run_id).data.tags.get(EVALUATED) == state:
            folders = (self.client.list_artifacts(run_id, folder or None) for folder in set(files.values()))
            if wanted <= {entry.path for folder in folders for entry in folder}:
                return
        for path, folder in files.items():
            self.client.log_artifact(run_id, str(path), folder or None)
        for split, values in metrics.items():
            self.client.log_inputs(run_id, [data := self.inputs[split]])
            self.client.log_batch(run_id, _metrics(values, 0, model_id, data.dataset.name, data.dataset.digest))
        self.client.log_batch(run_id, tags=_tags({EVALUATED: state, **(tags or {})}))

    def describe(self, run_id: str, text: str, own: str) -> None:
        """Set a run's description, unless a user has written one: any that the pattern `own` does not match."""
        present = self.client.get_run(run_id).data.tags.get(DESCRIPTION, "")
        if present != text and (not present or re.fullmatch(own, present)):
            self.client.set_tag(run_id, DESCRIPTION, text)

    def close_abandoned(self) -> None:
        """Mark as killed the runs whose process, on this machine, died without closing them."""
        query = f"attributes.status = 'RUNNING' AND tags.`{PROCESS}` LIKE '{self.host}:%'"
        everywhere = [experiment.experiment_id for experiment in store.every(self.client.search_experiments)]
        for run in store.every(self.client.search_runs, everywhere, query):
            _, pid, born = run.data.tags[PROCESS].split(":")
            if _birth(int(pid)) != born:
                self.client.set_terminated(run.info.run_id, "KILLED")

    def find(self, key: str) -> entities.Run | None:
        return next(iter(self.client.search_runs([self.experiment], f"tags.`{KEY}` = '{key}'", max_results=1)), None)

    def _create(self, record: Record, parent: Record | None) -> str:
        tags = record.tags | {KEY: record.key, PROCESS: self._process()}
        if parent:
            tags["mlflow.parentRunId"] = self._open[parent.key][0] if parent.key in self._open else self.sync(parent)
        # A run that is logged after its end still shows how long it took.
        started = time.time() - record.results.get("seconds", record.results.get("seconds_training", 0))
        run_id = self.client.create_run(self.experiment, int(started * 1000), tags, self._name(record)).info.run_id
        if "data_fingerprint" in tags:
            self.client.log_inputs(run_id, [self.inputs["validation"], self.inputs["train"]])
        return str(run_id)

    def _name(self, record: Record) -> str:
        if (stage := record.tags.get("stage")) not in NAMED_BY_DIFFERENCE:
            return record.name
        query = f"tags.stage = '{stage}' AND attributes.status = 'FINISHED'"
        ends = [
            run.data.params | run.data.tags
            for order in ("ASC", "DESC")
            for run in self.client.search_runs(
                [self.experiment], query, max_results=1, order_by=[f"start_time {order}"]
            )
        ]
        return distinct_name(record, *(ends or [{}, {}]))

    @contextmanager
    def _tolerating(self) -> Iterator[None]:
        try:
            yield
        except (*store.FAULTS, OSError) as error:
            self.lost = True
            say(f"{store.store_fault(error)}\nTraining goes on. The register stage completes the record.")

    def _reopen(self, run: entities.Run) -> tuple[str, int]:
        run_id = run.info.run_id
        self.client.set_tag(run_id, PROCESS, self._process())
        self.client.update_run(run_id, "RUNNING")
        history = self.client.get_metric_history(run_id, "epoch/learning_rate")
        return run_id, max((metric.step for metric in history), default=0)

    def _process(self) -> str:
        return f"{self.host}:{os.getpid()}:{_birth(os.getpid())}"


@contextmanager
def tracker(experiment: str) -> Iterator[Tracker]:
    """Open the store for logging to `experiment`. One that cannot be reached is reported before any training."""
    with store.connect(create=True) as client:
        opened = Tracker(client, experiment)
        opened.close_abandoned()
        yield opened


def _birth(pid: int) -> str:
    """Return when a process started, which tells it from a later one that got the same id."""
    try:
        process = psutil.Process(pid)
        return "" if process.status() == psutil.STATUS_ZOMBIE else f"{process.create_time() - psutil.boot_time():.0f}"
    except psutil.Error:
        return ""


def _curve_metrics(record: Record, number: int) -> list[entities.Metric]:
    """Return the points that the epoch at index `number` adds to the curves."""
    epoch = record.curves[number]
    curves = {f"epoch/{name}": value for name, value in epoch.items() if not re.fullmatch(NOT_CURVES, name)}
    points = _metrics(curves, epoch["epoch"])
    # A warm-up can lie wholly between two epochs' ends, so the start of each is logged too.
    schedule = record.params.get("objective.schedule", "constant")
    if schedule != "constant" and record.params["objective.warmup"]:
        cycles = record.params["objective.cycles"] if schedule == "cyclical" else 1
        before = record.curves[number - 1]["progress"] if number else 0
        if math.ceil(before * cycles) < epoch["progress"] * cycles:
            points.append(entities.Metric("epoch/kl_weight", 0.0, points[0].timestamp + 1, epoch["epoch"] - 1))
    return points


def _metrics(values: dict[str, float], step: int = 0, *model_and_dataset: str | None) -> list[entities.Metric]:
    return [
        entities.Metric(name, float(value), int(time.time() * 1000), step, *model_and_dataset)
        for name, value in values.items()
    ]


def _tags(values: dict[str, str]) -> list[entities.RunTag]:
    return [entities.RunTag(name, value) for name, value in values.items()]
