"""Spread one training run over several workers with Ray Train. Each runs the same loop on its share of every batch."""

import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from latentry.cluster import ray_environment  # noqa: F401

# isort: split
import ray
import torch
from ray.train import FailureConfig, RunConfig, ScalingConfig, TrainingFailedError
from ray.train.torch import TorchConfig, TorchTrainer
from ray.util.queue import Queue

from latentry.cluster import session
from latentry.cluster.one_machine import OneMachine
from latentry.cluster.placement import place_workers
from latentry.config.imports import importable
from latentry.config.schema import Params
from latentry.console import progress, say_device
from latentry.data.prepared import Prepared
from latentry.errors import UserError
from latentry.training.loop import Epoch
from latentry.training.process_group import ProcessGroup
from latentry.training.vae_run import VaeRun


def train_together(params: Params, data: Prepared, checkpoint: Path, listener: Callable[[Epoch], None]) -> VaeRun:
    """The finished run, from `checkpoint`. `listener` hears of each epoch, some perhaps twice."""
    workers, failures = params.train.workers, []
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
            while (message := messages.get()) is not None:
                if isinstance(message, str):
                    failures.append(message)
                else:
                    listener(message)
                    bar.update(message["epoch"] - bar.n)

        inputs = session.Inputs(placement.applied(params), data)
        job = {"inputs": inputs, "checkpoint": checkpoint, "messages": messages, "threads": threads}
        trainer = TorchTrainer(
            _worker,
            train_loop_config=job,
            torch_config=(TorchConfig if session.address() else OneMachine)("nccl" if gpu else "gloo"),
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
    if (run := VaeRun.on(params, data, checkpoint)).done < run.steps:
        raise UserError("The workers' weights are not here. Set cluster.storage to a folder that all nodes share.")
    return run


def _worker(job: dict[str, Any]) -> None:
    torch.set_num_threads(job["threads"])
    inputs = job["inputs"]
    try:
        with importable(inputs.code):
            for epoch in inputs.run(inputs.params, checkpoint=job["checkpoint"]).epochs():
                if ProcessGroup().rank == 0:
                    job["messages"].put(epoch)
    except UserError as error:  # trying again would not help
        job["messages"].put(str(error))
