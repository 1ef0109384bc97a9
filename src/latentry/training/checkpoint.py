"""Save and load a run's training state, in one safetensors file that is replaced whole."""

import json
import time
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from latentry import fileio
from latentry.models.migrations import current_names

Groups = dict[str, dict[str, Tensor]]
SHORTEST_WAIT, LONGEST_WAIT = 4.0, 40.0  # seconds between saves
WAIT_PER_SAVE = 50  # so saving takes about 2% of the time, within those bounds


class Checkpoint:
    def __init__(self, path: Path) -> None:
        self.path, self.next_save = path, time.monotonic() + SHORTEST_WAIT

    @property
    def due(self) -> bool:
        return time.monotonic() >= self.next_save

    def save(self, groups: Groups, facts: dict[str, Any]) -> None:
        start = time.monotonic()
        tensors = {f"{g}:{name}": _copy(t) for g, group in groups.items() for name, t in group.items()}
        fileio.write_files({self.path: safetensors.torch.save(tensors, {"facts": json.dumps(facts)})})
        end = time.monotonic()
        self.next_save = end + min(max(SHORTEST_WAIT, WAIT_PER_SAVE * (end - start)), LONGEST_WAIT)

    def load(self) -> tuple[Groups, dict[str, Any]] | None:
        """Return the tensors and facts, or None without a whole checkpoint: the run then starts over."""
        groups: Groups = {}
        try:
            with safe_open(self.path, "pt") as file:
                for key in file.offset_keys():
                    group, name = key.split(":", 1)
                    groups.setdefault(group, {})[name] = file.get_tensor(key).clone()
                facts = json.loads(file.metadata()["facts"])
        except (FileNotFoundError, SafetensorError):
            return None
        return {key: current_names(group) for key, group in groups.items()}, facts


def _copy(tensor: Tensor) -> Tensor:
    """Copy a tensor to the CPU, since safetensors refuses tied weights."""
    return tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
