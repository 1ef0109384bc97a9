"""Have one machine's workers find each other through a file. torch's own meeting point listens on every interface."""

import os
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from latentry.cluster import ray_environment  # noqa: F401

# isort: split
import ray
from ray.train.torch.config import TorchConfig, _setup_torch_process_group, _TorchBackend

from latentry.cluster import reaper


class _Backend(_TorchBackend):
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
class OneMachine(TorchConfig):
    @property
    def backend_cls(self) -> type:
        return _Backend
