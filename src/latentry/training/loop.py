"""The training loop. It yields plain records, and knows nothing of the terminal, MLflow or Ray.

An epoch is cut into blocks of many batches, each gathered and given its random draws at once. Every draw follows from
the seed, the epoch and the block alone, so a run that resumes after any block ends with the same weights.
"""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from latentry.core.schedules import learning_rate
from latentry.errors import UserError
from latentry.params.schema import Train
from latentry.training.checkpoint import Checkpoint
from latentry.training.hardware import memory_advice, pick_device, place
from latentry.training.step import Step
from latentry.training.task import Task

BLOCK_VALUES = {"cpu": 1 << 20, "cuda": 1 << 26, "mps": 1 << 24}
BLOCK_STEPS = 256

# `epoch`, `progress`, `settled` and `score`; train_* and validation_* figures; the scheduled weights; learning_rate.
Epoch = dict[str, Any]


@dataclass
class Position:
    steps: int = 0
    sums: list[float] = field(default_factory=list)  # of the task's figures, over this epoch so far
    seen: int = 0
    history: list[Epoch] = field(default_factory=list)
    best: Epoch | None = None
    seconds: float = 0.0  # spent on updates: validation and waiting do not count


class Loop:
    """Iterate over `epochs()`. When that ends, the task's model has the best weights from after the warm-up."""

    def __init__(self, task: Task, train: Train, seed: int, share: float = 1, checkpoint: Path | None = None) -> None:
        self.task, self.train, self.seed = task, train, seed
        self.device = pick_device(train.device)
        self.per_epoch = math.ceil(len(task.data) * task.visits / task.batch_size)
        self.steps = math.ceil(share * min(train.epochs * self.per_epoch, train.max_steps or math.inf))
        with memory_advice():
            task.model.to(self.device)
        self.step = Step(task, train, self.device)
        self.checkpoint = Checkpoint(checkpoint) if checkpoint else None
        self.at = Position()
        self.kept: dict[str, Tensor] = {}
        if self.checkpoint and (saved := self.checkpoint.load()):
            groups, facts = saved
            task.model.load_state_dict(groups["model"])
            for name, own in self.step.state().items():
                own.copy_(groups["optimisers"][name])
            self.at, self.kept = Position(**facts), groups.get("kept", {})

    def epochs(self, advance: Callable[[int], object] = int) -> Iterator[Epoch]:
        """A resumed run first repeats its earlier records. `advance` is told the steps done so far."""
        yield from list(self.at.history)
        torch.set_flush_denormal(True)  # Adam's idle moments decay into denormals, on which a CPU crawls
        try:
            with memory_advice():
                data = place(self.task.data, self.device)
                while len(self.at.history) < math.ceil(self.steps / self.per_epoch):
                    self._train_epoch(data, advance)
                    epoch = self._close_epoch()
                    self._save(force=self.at.steps == self.steps)
                    yield epoch
        finally:
            torch.set_flush_denormal(False)
        if self.kept:
            self.task.model.load_state_dict(self.kept)
        self.task.model.eval()

    def _train_epoch(self, data: Tensor, advance: Callable[[int], object]) -> None:
        at, size, epoch = self.at, self.task.batch_size, len(self.at.history)
        self.task.model.train()
        start = time.perf_counter()
        order = torch.randperm(len(data) * self.task.visits, generator=self._generator(epoch, 0), device=self.device)
        order = order[: (self.steps - epoch * self.per_epoch) * size].remainder_(len(data)).to(data.device)
        rows = size * min(max(1, BLOCK_VALUES[self.device.type] // (size * self.task.row_values)), BLOCK_STEPS)
        while at.seen < len(order):
            chosen = data.index_select(0, order[at.seen : at.seen + rows]).to(self.device)
            block = self.task.inputs(chosen, self._generator(epoch, 1 + at.seen))
            for batch in zip(*(x.split(size) for x in block), strict=True):
                at.steps += 1
                rate = learning_rate(self.train, at.steps, self.steps)
                self.step(list(batch), rate, self.task.weights(at.steps / self.steps))
            at.sums = np.add(at.sums or 0, self.step.take_sums()).tolist()
            at.seen += len(chosen)
            at.seconds += time.perf_counter() - start
            _require_finite(sum(at.sums), at.steps)
            self._save()
            advance(at.steps)
            start = time.perf_counter()

    def _close_epoch(self) -> Epoch:
        at, task, progress = self.at, self.task, self.at.steps / self.steps
        task.model.eval()
        with self.step.autocast:
            score, held_out = self.step.team.once(task.validate)
        _require_finite(sum(held_out.values()), at.steps)
        epoch = {"epoch": len(at.history) + 1, "progress": progress, "settled": task.settled(progress), "score": score}
        epoch |= {f"train_{name}": total / at.seen for name, total in zip(task.names, at.sums, strict=True)}
        epoch |= {f"validation_{name}": value for name, value in held_out.items()}
        epoch |= task.weights(progress) | {"learning_rate": learning_rate(self.train, at.steps, self.steps)}
        if epoch["settled"] and (at.best is None or score <= at.best["score"]):  # a tie goes to the later
            at.best, self.kept = epoch, {name: value.clone() for name, value in task.model.state_dict().items()}
        at.history.append(epoch)
        at.sums, at.seen = [], 0
        return epoch

    def _save(self, force: bool = False) -> None:
        if self.checkpoint and self.step.team.rank == 0 and (force or self.checkpoint.due):
            groups = {"model": self.task.model.state_dict(), "optimisers": self.step.state(), "kept": self.kept}
            self.checkpoint.save(groups, asdict(self.at))

    def _generator(self, epoch: int, draw: int) -> torch.Generator:
        seed = np.random.SeedSequence([self.seed, epoch, draw]).generate_state(1)[0]
        return torch.Generator(self.device).manual_seed(int(seed))


def _require_finite(value: float, step: int) -> None:
    if not math.isfinite(value):
        raise UserError(
            f"The loss became {value} by step {step}, so training stopped and no model was saved. "
            "Lower train.learning_rate, or set train.clip_norm."
        )
