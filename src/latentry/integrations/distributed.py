"""Spread one training run over several workers with Ray Train. Each runs the same loop on its part of every batch."""

import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from latentry.integrations import ray_environment  # noqa: F401

# isort: split
import ray
import torch
from ray.train import FailureConfig, RunConfig, ScalingConfig, TrainingFailedError
from ray.train.torch import TorchTrainer
from ray.util.queue import Queue

from latentry.data.prepared import Prepared
from latentry.errors import UserError
from latentry.integrations import cluster
from latentry.params.schema import Params
from latentry.training.course import Course
from latentry.training.loop import Epoch
from latentry.training.team import Team
from latentry.training.vae_task import VaeTask


def train_together(params: Params, data: Prepared, checkpoint: Path, listener: Callable[[Epoch], None]) -> None:
    """Leaves the finished run in `checkpoint`. `listener` hears of each epoch, some perhaps twice."""
    workers, failures = params.train.workers, []
    with cluster.ray_session():
        cluster.require_cpus(workers, "train.workers")
        gpu = bool(cluster.gpus_each(params.train.device, 1))
        if gpu and not cluster.address() and workers > torch.cuda.device_count():
            raise UserError(f"train.workers is {workers}, and each needs a GPU of its own. Lower it.")
        threads = params.cluster.cpus_per_trial if cluster.address() else int(ray.cluster_resources()["CPU"]) // workers
        messages = Queue(actor_options={"num_cpus": 0})

        def relay() -> None:
            while (message := messages.get()) is not None:
                failures.append(message) if isinstance(message, str) else listener(message)

        job = {"params": params, "splits": cluster.Splits(data), "checkpoint": checkpoint, "messages": messages}
        trainer = TorchTrainer(
            _worker,
            train_loop_config=job | {"threads": threads, "device": "cuda" if gpu else "cpu"},
            scaling_config=ScalingConfig(num_workers=workers, use_gpu=gpu, resources_per_worker={"CPU": threads}),
            run_config=RunConfig(f"ray-{os.getpid()}", str(checkpoint.parent), failure_config=FailureConfig(3)),
        )
        thread = threading.Thread(target=relay, daemon=True)
        thread.start()
        try:
            trainer.fit()
        except TrainingFailedError as error:
            failures.append(f"The workers failed: {str(error).strip().splitlines()[-1]}")
        messages.put(None)
        thread.join()
    if failures:
        raise UserError(failures[0])


def _worker(job: dict[str, Any]) -> None:
    torch.set_num_threads(job["threads"])
    params = job["params"].replace({"train.device": job["device"]})
    try:
        stages = VaeTask(params, *job["splits"].get()).stages()
        for epoch in Course(stages, params.train, params.seed, checkpoint=job["checkpoint"]).epochs():
            if Team().rank == 0:
                job["messages"].put(epoch)
    except UserError as error:  # trying again would not help
        job["messages"].put(str(error))
