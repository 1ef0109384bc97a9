"""Save and load a run's training state, in one safetensors file that is replaced whole."""

import json
import time
from concurrent.futures import Future, ThreadPoolExecutor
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
SETTLED = "settled.json"


class Checkpoint:
    """A step waits only for the state to be copied. A thread then writes the copy."""

    def __init__(self, path: Path) -> None:
        self.path, self.next_save = path, time.monotonic() + SHORTEST_WAIT
        self.settled: dict[str, Any] = {}
        self.writing: Future[None] | None = None

    @property
    def due(self) -> bool:
        """Tell whether to save now. That is also so once a write has failed, since `save` then raises its error."""
        return time.monotonic() >= self.next_save and (self.writing is None or self.writing.done())

    def settle(self, values: dict[str, Any]) -> dict[str, Any]:
        """Return the values that the run began with. If it has saved nothing, those are `values`.

        They hold for every checkpoint of the folder, so the phases of a run and the trials of a search agree.
        """
        if (file := self.path.with_name(SETTLED)).exists():
            return dict(fileio.read_json(file))
        self.settled = values
        return values

    def save(self, groups: Groups, facts: dict[str, Any]) -> None:
        self.wait()
        start = time.monotonic()
        tensors = {f"{g}:{name}": _copy(t) for g, group in groups.items() for name, t in group.items()}
        writer = ThreadPoolExecutor(1)
        self.writing = writer.submit(self._write, tensors, json.dumps(facts), start)
        writer.shutdown(wait=False)

    def wait(self) -> None:
        """Return once the last save is on disk, or raise its error."""
        writing, self.writing = self.writing, None
        if writing:
            writing.result()

    def _write(self, tensors: dict[str, Tensor], facts: str, start: float) -> None:
        if self.settled and not (file := self.path.with_name(SETTLED)).exists():
            fileio.write_json(draft := self.path.with_suffix(".json"), self.settled)  # trials may do this at once
            draft.replace(file)
        fileio.write_files({self.path: safetensors.torch.save(tensors, {"facts": facts})})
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
    """Copy a tensor to the CPU, since training goes on, and safetensors refuses tied weights."""
    return tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format).contiguous()
