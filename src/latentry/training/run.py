"""A whole training run: the loop once for each of its phases, seen as one series of epochs."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from latentry.training.loop import Epoch, Loop
from latentry.training.plan import TrainingPlan

SEEDS = 2**31  # a later phase gets a seed that no run has, so that it sees fresh noise
BLOW_UP = 3  # times the least validation loss. Overfitting adds less


class TrainingRun:
    """A run of phases, each of which trains weights of its own, with those of the phases before it held still."""

    def __init__(
        self, phases: Sequence[TrainingPlan], seed: int, share: float = 1, checkpoint: Path | None = None
    ) -> None:
        self.loops: list[Loop] = []
        for plan in phases:
            self.loops.append(Loop(plan, seed, share, checkpoint))
            seed, checkpoint = seed + SEEDS, checkpoint and checkpoint.with_stem(f"{checkpoint.stem}-next")
        self.steps = sum(loop.steps for loop in self.loops)

    @property
    def done(self) -> int:
        return sum(loop.state.steps for loop in self.loops)

    @property
    def seconds(self) -> float:
        return sum(loop.state.seconds for loop in self.loops)

    @property
    def best(self) -> Epoch | None:
        """Return the epoch whose weights are kept."""
        best = self.loops[-1].state.best
        return best and self._within_run(best, len(self.loops) - 1)

    @property
    def resolved(self) -> dict[str, str]:
        """Return what the run made of the params that depend on the device."""
        return self.loops[-1].state.resolved

    @property
    def length_param(self) -> str:
        """Return the param that ends the run."""
        return self.loops[0].length_param

    @property
    def skipped(self) -> int:
        return sum(loop.state.skipped for loop in self.loops)

    @property
    def cut_short(self) -> str:
        """Return a line for the user if another param ends the run before its epochs."""
        loop, train = self.loops[0], self.loops[0].plan.train
        if train.epochs is None or not loop.plan.counts_epochs or self.length_param == "train.epochs":
            return ""
        limit = f"{train.budget:g} million pixels" if self.length_param == "train.budget" else f"{train.max_steps:,}"
        done = loop.steps / loop.per_epoch
        return f"{self.length_param} ({limit}) ends the run after {done:.3g} of its {train.epochs:,} epochs."

    @property
    def diverged(self) -> str:
        """Return a sentence if the validation loss blew up and stayed up, and else an empty string."""
        for loop in self.loops:
            losses = [float(epoch.get("validation_neg_elbo") or epoch["score"]) for epoch in loop.state.history]
            # A log-density can be near 0, so the yardstick is at least a nat for each value.
            scale = max(abs(min(losses, default=0)), loop.plan.example_values)
            if losses and losses[-1] - min(losses) > BLOW_UP * scale:
                return (
                    f"Training diverged: the validation loss rose from {min(losses):,.6g} to {losses[-1]:,.3g}. "
                    + loop.plan.divergence_advice()
                )
        return ""

    def epochs(self, advance: Callable[[int], object] = int) -> Iterator[Epoch]:
        for number, loop in enumerate(self.loops):
            if number:
                self.loops[number - 1].plan.model.requires_grad_(False)
            for epoch in loop.epochs(lambda _: advance(self.done)):
                yield self._within_run(epoch, number)

    def _within_run(self, epoch: Epoch, number: int) -> Epoch:
        """Number an epoch within the whole run. Only the last phase gives a whole model, so no other is judged."""
        return epoch | {
            "epoch": epoch["epoch"] + sum(len(loop.state.history) for loop in self.loops[:number]),
            "progress": (number + epoch["progress"]) / len(self.loops),
            "settled": epoch["settled"] and number == len(self.loops) - 1,
        }
