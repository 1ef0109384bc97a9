"""Run the loop for a stage: resumable, with a progress bar, and tracked in MLflow."""

import dataclasses
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from latentry import project
from latentry.console import progress, say
from latentry.data.prepared import Prepared
from latentry.errors import UserError
from latentry.evaluation.bounds import elbo
from latentry.evaluation.figures import latent_statistics, spread_over
from latentry.evaluation.protocol import make_protocol
from latentry.integrations.tracking import Tracker, tracker
from latentry.models.saved import save_vae
from latentry.params.schema import Params
from latentry.record import Record, logged_params, run_name
from latentry.stages.attempt import attempt, provenance
from latentry.stages.check import pretrained_stamp, with_pretrained_path
from latentry.training.course import Course
from latentry.training.loop import Epoch
from latentry.training.vae_task import VaeTask

VALUES_FOR_STATISTICS = 4_000_000


def run_course(course: Course, record: Record, runs: Tracker) -> None:
    if 0 < course.done < course.steps:
        say(f"Resuming at step {course.done:,} of {course.steps:,}.")
    with progress("Training", total=course.steps, unit=" steps") as bar:
        for epoch in course.epochs(lambda done: bar.update(done - bar.n)):
            bar.set_postfix_str(f"epoch {epoch['epoch']}, validation {_headline(epoch)}", refresh=False)
            _log(epoch, record, runs)
    record.results["seconds_training"] = course.seconds
    if best := course.best:
        record.results["best_epoch"] = best["epoch"]
        say(f"Kept epoch {best['epoch']} of {len(record.curves)}: validation {_headline(best)}.")


def _headline(epoch: Epoch) -> str:
    if "validation_neg_elbo" in epoch:
        return f"negative ELBO {epoch['validation_neg_elbo']:.2f}"
    return f"loss {epoch['score']:.4f}"


def _log(epoch: Epoch, record: Record, runs: Tracker) -> None:
    if epoch["epoch"] > len(record.curves):
        record.curves.append(epoch)
        runs.follow(record)


@contextmanager
def tracked(experiment: str, record: Record, record_path: Path) -> Iterator[Tracker]:
    """The record is written beside the model once the block has succeeded."""
    with tracker(experiment) as runs, runs.running(record):
        yield runs
        project.write_json(record_path, dataclasses.asdict(record) | {"status": "FINISHED"})


def fit_vae(stage: str, title: str, params: Params, folder: Path, record_path: Path, choice: dict[str, Any]) -> Record:
    torch.set_flush_denormal(True)  # before torch starts its threads: they inherit it, and cannot be told later
    data, values = Prepared.open(), logged_params(params)
    params, storage = with_pretrained_path(params), None
    if params.train.workers > 1:
        from latentry.integrations import cluster, distributed

        storage = cluster.shared_storage(params.cluster.storage)
    with attempt(stage, [values, data.fingerprint, pretrained_stamp(params)], storage) as current:
        name = f"{title}: {run_name(values, choice)}"
        record = Record(current.key, name, values, provenance(stage, data.fingerprint), choice=choice)
        checkpoint = current.folder / "state.safetensors"
        with tracked(params.experiment, record, record_path) as runs:
            task = VaeTask(params, data.images("train"), data.images("validation"))
            if task.vae.prior_part.second_stage:
                say("Training has two phases of equal length: the autoencoder, and then the prior over its codes.")
            if params.train.workers > 1:
                with progress(f"Training on {params.train.workers} workers", unit=" epochs") as bar:

                    def heard(epoch: Epoch) -> None:
                        _log(epoch, record, runs)
                        bar.update(len(record.curves) - bar.n)

                    distributed.train_together(params, data, checkpoint, heard)
            course = Course(task.stages(), params.train, params.seed, checkpoint=checkpoint)
            if params.train.workers > 1 and course.done < course.steps:
                raise UserError(
                    "The workers' weights are not here. Set cluster.storage to a folder that all nodes share."
                )
            run_course(course, record, runs)
            _describe(task, data)
            save_vae(task.vae, folder)
    return record


def _describe(task: VaeTask, data: Prepared) -> None:
    vae = task.vae
    some = spread_over(data.images("train"), max(64, VALUES_FOR_STATISTICS // math.prod(vae.shape)))
    vae.about |= {
        "bit_depth": data.bit_depth,
        "preprocessing": "resize to cover the shape (bicubic), crop about the centre, divide by 255, apply `pixels`",
        "protocol": make_protocol(vae.pixels, vae.likelihood.measure, vae.shape, data.fingerprints),
        "latents": latent_statistics(elbo(vae, some, samples=0)),
    }
