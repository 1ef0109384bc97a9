"""A whole training run: the loop once for each of its stages, seen as one series of epochs."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from latentry.params.schema import Train
from latentry.training.loop import Epoch, Loop
from latentry.training.task import Task

SEEDS = 2**31  # a later stage gets a seed that no run has, so that it sees fresh draws


class Course:
    """Each stage trains weights of its own, with those of the stages before it held still."""

    def __init__(
        self, stages: Sequence[Task], train: Train, seed: int, share: float = 1, checkpoint: Path | None = None
    ) -> None:
        self.loops: list[Loop] = []
        for task in stages:
            self.loops.append(Loop(task, train, seed, share, checkpoint))
            seed, checkpoint = seed + SEEDS, checkpoint and checkpoint.with_stem(f"{checkpoint.stem}-next")
        self.steps = sum(loop.steps for loop in self.loops)

    @property
    def done(self) -> int:
        return sum(loop.at.steps for loop in self.loops)

    @property
    def seconds(self) -> float:
        return sum(loop.at.seconds for loop in self.loops)

    @property
    def best(self) -> Epoch | None:
        """The epoch whose weights are kept."""
        best = self.loops[-1].at.best
        return best and self._within_run(best, len(self.loops) - 1)

    def epochs(self, advance: Callable[[int], object] = int) -> Iterator[Epoch]:
        for number, loop in enumerate(self.loops):
            if number:
                self.loops[number - 1].task.model.requires_grad_(False)
            for epoch in loop.epochs(lambda _: advance(self.done)):
                yield self._within_run(epoch, number)

    def _within_run(self, epoch: Epoch, number: int) -> Epoch:
        """Only the last stage gives a whole model, so no earlier epoch is judged."""
        return epoch | {
            "epoch": epoch["epoch"] + sum(len(loop.at.history) for loop in self.loops[:number]),
            "progress": (number + epoch["progress"]) / len(self.loops),
            "settled": epoch["settled"] and number == len(self.loops) - 1,
        }
