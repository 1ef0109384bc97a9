"""Spread one training run over several workers with Ray Train. Each runs the same loop on its share of every batch."""

import os
import threading
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from latentry.cluster import ray_environment  # noqa: F401

# isort: split
import ray
import torch
from ray.train import RunConfig, ScalingConfig, TrainingFailedError
from ray.train.torch import TorchConfig, TorchTrainer
from ray.train.torch.config import _setup_torch_process_group, _TorchBackend
from ray.util.queue import Queue

from latentry.cluster import reaper, session
from latentry.cluster.placement import place_workers
from latentry.config.imports import describe_error, importable
from latentry.config.schema import Config
from latentry.console import progress, say_device
from latentry.data.prepared import Prepared
from latentry.errors import UserError
from latentry.training.loop import Epoch
from latentry.training.process_group import PeerLost, ProcessGroup
from latentry.training.vae_run import VaeRun

ATTEMPTS = 4  # to train, when workers die


def train_together(params: Config, data: Prepared, checkpoint: Path, listener: Callable[[Epoch], None]) -> VaeRun:
    """Train from `checkpoint`, and return the finished run. `listener` hears of each epoch, some perhaps twice."""
    workers = params.train.workers
    with session.ray_session(), progress(f"Training on {workers} workers", unit=" epochs") as bar:
        session.require_cpus(workers, "train.workers")
        placement = place_workers(params)
        say_device(placement.name)
        gpu = placement.device == "cuda"
        if gpu and not session.address() and workers > ray.cluster_resources()["GPU"]:
            raise UserError(f"train.workers is {workers}, and each needs a GPU of its own. Lower it.")
        threads = params.cluster.cpus_per_trial if session.address() else int(ray.cluster_resources()["CPU"]) // workers
        messages = Queue(actor_options={"num_cpus": 0})

        def relay() -> None:
            while (epoch := messages.get()) is not None:
                listener(epoch)
                bar.update(epoch["epoch"] - bar.n)

        inputs = session.Inputs(placement.applied(params), data)
        trainer = TorchTrainer(
            _worker,
            train_loop_config={"inputs": inputs, "checkpoint": checkpoint, "messages": messages, "threads": threads},
            torch_config=(TorchConfig if session.address() else _OneMachine)("nccl" if gpu else "gloo"),
            scaling_config=ScalingConfig(num_workers=workers, use_gpu=gpu, resources_per_worker={"CPU": threads}),
            run_config=RunConfig(f"ray-{os.getpid()}", str(checkpoint.parent)),
        )
        thread = threading.Thread(target=relay, daemon=True)
        thread.start()
        failure = _fit(trainer)
        messages.put(None)
        thread.join()
    if failure:
        raise UserError(failure)
    if (run := VaeRun.on(params, data, checkpoint)).done < run.steps:
        raise UserError("The workers' weights are not here. Set cluster.storage to a folder that all nodes share.")
    return run


def _fit(trainer: TorchTrainer) -> str | None:
    """Train, and return the message of any failure. Ray's own retries would also repeat an error that is certain."""
    for _ in range(ATTEMPTS):
        try:
            trainer.fit()
            return None
        except TrainingFailedError as error:
            for cause in getattr(error, "worker_failures", {}).values():
                if isinstance(cause, UserError):
                    return str(cause)
            last_line = str(error).strip().splitlines()[-1]
    return f"The workers failed: {last_line}"


def _worker(job: dict[str, Any]) -> None:
    """Train on one rank. An error is raised, so that Ray ends the other ranks, which are waiting for this one."""
    torch.set_num_threads(job["threads"])
    inputs, rank = job["inputs"], ProcessGroup().rank
    with importable(inputs.code):
        try:
            for epoch in inputs.run(inputs.params, checkpoint=job["checkpoint"]).epochs():
                if rank == 0:
                    job["messages"].put(epoch)
        except (UserError, PeerLost):
            raise
        except Exception as error:
            raise UserError(f"Worker {rank} failed. {describe_error(error)}") from None


class _FileBackend(_TorchBackend):
    """Have one machine's workers find each other through a file. torch's own store listens on every interface."""

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        file = Path(os.environ[reaper.MARK], f"workers-{uuid.uuid4().hex}")  # a restarted group needs a fresh one
        count = len(worker_group)
        joining = [
            worker_group.execute_single_async(
                rank, _setup_torch_process_group, backend_config.backend, rank, count, file.as_uri()
            )
            for rank in range(count)
        ]
        ray.get(joining)


@dataclass
class _OneMachine(TorchConfig):
    @property
    def backend_cls(self) -> type:
        return _FileBackend
