"""The training loop. It yields plain records, and knows nothing of the terminal, MLflow or Ray.

An epoch is cut into blocks of many batches, each gathered and given its random numbers at once. Those follow from
the seed, the epoch and the block alone, so a run that resumes after any block ends with the same weights.
"""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import asdict, dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from latentry.components.distributions import seeded, unvalidated
from latentry.data.batches import Batch
from latentry.errors import UserError
from latentry.models.schedules import learning_rate
from latentry.training.checkpoint import Checkpoint
from latentry.training.cuda_graph import GraphedStep
from latentry.training.devices import cuda_flags, describe, memory_advice, precision_on, resident
from latentry.training.ema import Average
from latentry.training.plan import TrainingPlan, length, split

BLOCK_VALUES = {"cpu": 1 << 20, "cuda": 1 << 26, "mps": 1 << 24}
BLOCK_STEPS = 256
STEPS_TO_REPLAY = 100  # a shorter run would not earn back the recording
VALIDATIONS = 8  # in a run without `train.epochs`. The steps between two of them then count as an epoch
FEW_SKIPPED, MOST_SKIPPED_SHARE = 3, 0.02  # past both, the run has diverged

# `epoch`, `progress`, `settled` (the warm-up is over) and `score`; train_* and validation_* metrics; the schedules.
Epoch = dict[str, Any]


@dataclass
class TrainingState:
    batch_size: int  # before train.gpu_scale
    steps: int = 0
    sums: list[float] = field(default_factory=list)  # of the plan's metrics, over this epoch so far
    seen: int = 0
    left_out: int = 0  # of those examples, in skipped steps
    skipped: int = 0  # steps, in the whole run
    history: list[Epoch] = field(default_factory=list)
    best: Epoch | None = None
    seconds: float = 0.0  # spent on updates: validation and waiting do not count
    resolved: dict[str, str] = field(default_factory=dict)  # the device, precision and batch size of the last steps


class Loop:
    """Iterate over `epochs()`. When that ends, the plan's model has the best weights from after the warm-up."""

    def __init__(self, plan: TrainingPlan, seed: int, share: float = 1, checkpoint: Path | None = None) -> None:
        self.plan, self.seed, self.device, train = plan, seed, plan.device, plan.train
        self.checkpoint = Checkpoint(checkpoint) if checkpoint else None
        saved = self.checkpoint.load() if self.checkpoint else None
        if saved:  # a null train.batch_size follows train.accumulate and train.workers, which may have changed
            plan.batch_size = saved[1].setdefault("batch_size", plan.batch_size)
        self.state = TrainingState(**saved[1]) if saved else TrainingState(plan.batch_size)
        self.per_epoch, self.visits = math.ceil(length(plan.data) * plan.visits / plan.batch_size), plan.visits
        limits = {
            "train.epochs": math.inf if train.epochs is None else train.epochs * self.per_epoch,
            "train.max_steps": train.max_steps or math.inf,
            "train.budget": (train.budget or math.inf) * 1e6 / (plan.batch_size * plan.example_pixels),
        }
        self.length_param = min(limits, key=limits.__getitem__)
        self.steps = math.ceil(share * limits[self.length_param])
        if train.epochs is None:
            self.per_epoch = math.ceil(self.steps / math.ceil(share * VALIDATIONS))
            self.visits = math.ceil(self.per_epoch * plan.batch_size / length(plan.data))
        self._suit_device()
        plan.start()
        self.step = GraphedStep(plan) if train.cuda_graph and self.device.type == "cuda" else plan.step
        if plan.replayable and self.device.type == "cpu" and plan.group.size == 1 and self.steps >= STEPS_TO_REPLAY:
            with suppress(ImportError):  # a torch without the private modules that it needs trains eagerly
                self.step = import_module("latentry.training.replay").ReplayedStep(plan)
        self.average = Average(plan.model, train.ema) if train.ema else None
        self.kept: dict[str, Tensor] = {}
        if saved:
            groups = saved[0]
            plan.model.load_state_dict(groups["model"])
            own = plan.state()
            for name, tensor in groups["optimisers"].items():
                own[name].copy_(tensor)
            for name, tensor in self.average.state.items() if self.average else ():
                tensor.copy_(groups["average"][name])
            self.kept = groups.get("kept", {})

    def _suit_device(self) -> None:
        """Settle the batch size and the precision. A run that began on another device keeps its own."""
        plan, train = self.plan, self.plan.train
        here = {"cuda": self.device.type == "cuda", "precision": precision_on(self.device)}
        began = self.checkpoint.settle(here) if self.checkpoint else here
        self.moved = began != here
        if train.precision == "auto" and began["precision"] == "float32":  # bfloat16 goes on only where it is native
            plan.precision = "float32"
        if began["cuda"]:  # the steps and epochs stay as many, so an epoch visits each example more often
            plan.batch_size, self.visits = plan.batch_size * train.gpu_scale, self.visits * train.gpu_scale
        if self.state.steps < self.steps:
            self.state.resolved = {
                "device": describe(self.device),
                "precision": plan.precision,
                "batch_size": str(plan.batch_size),
            }

    def epochs(self, advance: Callable[[int], object] = int) -> Iterator[Epoch]:
        """Train, and yield each epoch's record.

        A resumed run first repeats its earlier ones. `advance` is told the steps done.
        """
        yield from list(self.state.history)
        torch.set_flush_denormal(True)  # Adam's idle moments decay into denormals, on which a CPU crawls
        try:
            with memory_advice():
                data = {name: resident(tensor, self.device) for name, tensor in self.plan.data.items()}
                while len(self.state.history) < math.ceil(self.steps / self.per_epoch):
                    with unvalidated():
                        with cuda_flags(self.plan.tf32):
                            self._train_epoch(data, advance)
                        epoch = self._close_epoch()
                    self._save(force=self.state.steps == self.steps)
                    yield epoch
        finally:
            torch.set_flush_denormal(False)
            if self.checkpoint:
                self.checkpoint.wait()
        if self.kept:
            self.plan.model.load_state_dict(self.kept)
        self.plan.model.eval()

    def _train_epoch(self, data: Batch, advance: Callable[[int], object]) -> None:
        plan, state, size, epoch = self.plan, self.state, self.plan.batch_size, len(self.state.history)
        plan.model.train()
        start = time.perf_counter()
        order = torch.randperm(length(data) * self.visits, generator=self._generator(epoch, 0), device=self.device)
        order = order[: min(self.per_epoch, self.steps - epoch * self.per_epoch) * size].remainder_(length(data))
        rows = size * min(max(1, BLOCK_VALUES[self.device.type] // (size * plan.example_values)), BLOCK_STEPS)
        while state.seen < len(order):
            chosen, generator = order[state.seen : state.seen + rows], self._generator(epoch, 1 + state.seen)
            examples = {name: x.index_select(0, chosen.to(x.device)).to(self.device) for name, x in data.items()}
            # A user's component may use the global generator, as dropout does.
            with seeded(generator.initial_seed() + 1 + plan.group.rank, self.device):
                for batch in split(plan.batch(examples, generator), size):
                    state.steps += 1
                    plan.set_scheduled(self._schedules())
                    self.step(batch)
                    if self.average:
                        self.average.update(state.steps)
            state.sums = np.add(state.sums or 0, plan.take_sums()).tolist()
            skipped, left_out = plan.take_skipped()
            state.seen, state.skipped, state.left_out = (
                state.seen + len(chosen),
                state.skipped + skipped,
                state.left_out + left_out,
            )
            state.seconds += time.perf_counter() - start
            diverged = state.skipped > max(FEW_SKIPPED, MOST_SKIPPED_SHARE * state.steps) or state.skipped == self.steps
            self._require_finite(math.nan if diverged else sum(state.sums))
            self._save()
            advance(state.steps)
            start = time.perf_counter()

    def _close_epoch(self) -> Epoch:
        state, plan, progress = self.state, self.plan, self.state.steps / self.steps
        plan.model.eval()
        candidates = [self._validate(self.average)] if self.average else []
        if not self.average or state.steps == self.steps:  # by then the learning rate may have done the same work
            candidates.append(self._validate(None))
        score, held_out, weights, averaged = min(candidates, key=lambda candidate: candidate[0])
        number, settled = len(state.history) + 1, plan.warmed_up(progress)
        epoch = {"epoch": number, "progress": progress, "settled": settled, "score": score}
        epoch |= {
            f"train_{name}": total / max(state.seen - state.left_out, 1)
            for name, total in zip(plan.metric_names, state.sums, strict=True)
        }
        if "group_means" in held_out:  # of the selection rule's metric, for the paired error between two trials
            epoch["group_means"] = held_out.pop("group_means")
        epoch |= {f"validation_{name}": value for name, value in held_out.items()} | self._schedules()
        epoch |= {"skipped_steps": state.skipped} | ({"averaged": averaged} if self.average else {})
        least = min((earlier["score"] for earlier in state.history if earlier["settled"]), default=score)
        if settled and score <= least + plan.tolerance * abs(least):  # a tie goes to the later
            state.best, self.kept = epoch, weights
        state.history.append(epoch)
        state.sums, state.seen, state.left_out = [], 0, 0
        return epoch

    def _validate(self, average: Average | None) -> tuple[float, dict[str, Any], dict[str, Tensor], bool]:
        """Return the score, its metrics, the weights that they are of, and whether those are the averaged ones."""
        with average.applied() if average else nullcontext():
            score, held_out = self.plan.group.once(self.plan.validate)
            self._require_finite(sum(np.sum(value) for value in held_out.values()))
            weights = {name: value.clone() for name, value in self.plan.model.state_dict().items()}
        return score, held_out, weights, bool(average)

    def _schedules(self) -> dict[str, float]:
        step, plan = self.state.steps, self.plan
        return plan.schedule(step / self.steps) | {"learning_rate": learning_rate(plan.train, step, self.steps)}

    def _save(self, force: bool = False) -> None:
        if self.checkpoint and self.plan.group.rank == 0 and (force or self.checkpoint.due):
            groups = {"model": self.plan.model.state_dict(), "optimisers": self.plan.state(), "kept": self.kept}
            self.checkpoint.save(groups | {"average": self.average.state if self.average else {}}, asdict(self.state))
            if force:
                self.checkpoint.wait()

    def _generator(self, epoch: int, block: int) -> torch.Generator:
        seed = np.random.SeedSequence([self.seed, epoch, block]).generate_state(1)[0]
        return torch.Generator(self.device).manual_seed(int(seed))

    def _require_finite(self, value: float) -> None:
        if not math.isfinite(value):
            raise UserError(
                f"The loss became {value} by step {self.state.steps}, so training stopped and no model was saved. "
                + self.plan.divergence_advice()
            )
