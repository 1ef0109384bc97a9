"""A training plan: what is trained, on which batches, and by which optimisers. The loop owns the order and the records.

A step never waits for the device, and its schedules are tensors, so that a CUDA graph can replay it.
"""

from collections.abc import Callable, Iterable, Mapping

import torch
from torch import Tensor, nn

from latentry.components.features import Features
from latentry.config.schema import Train
from latentry.data.batches import Batch
from latentry.training.devices import memory_advice, pick_device, precision_on
from latentry.training.optimiser import Optimiser
from latentry.training.process_group import ProcessGroup


class TrainingPlan:
    """A subclass gives `batch`, `loss` and `validate`. One with several optimisers gives `step` too."""

    model: nn.Module  # whose best weights are kept
    data: Batch  # the training set, on the CPU
    batch_size: int
    visits: int  # to each example in an epoch
    example_values: int  # in the largest of one example's tensors in a batch
    example_pixels = 1  # which `train.budget` counts
    metric_names: tuple[str, ...]  # of the metrics that `loss` gives
    counts_epochs = True  # False if the user sets its length in steps alone
    starts: Mapping[str, float] = {}  # of the loss terms that join late, as shares of the run
    waiting: frozenset[str] = frozenset()  # those of them that have yet to start
    tolerance = 0.0  # later weights are kept if they validate within this share of the best score
    replayable = False  # whether a CPU may replay a recording of its step

    def __init__(self, train: Train) -> None:
        self.train, self.device, self.group = train, pick_device(train.device), ProcessGroup()
        self.precision = precision_on(self.device, train.precision)
        self.optimisers: list[Optimiser] = []
        self.auxiliary: nn.Module = nn.Module()  # trained and checkpointed with the model, and not saved with it

    def start(self) -> None:
        """Go to the device, and make the optimisers."""
        self.half, self.tf32 = self.precision == "bfloat16", self.precision != "float32"
        self.autocast = torch.autocast(self.device.type, torch.bfloat16, enabled=self.half, cache_enabled=False)
        with memory_advice():
            self.model.to(self.device)
            self.auxiliary.to(self.device)
        if self.half:
            _cast_frozen_networks(self.auxiliary)
        self.scheduled = {name: torch.zeros((), device=self.device) for name in (*self.schedule(1), "learning_rate")}
        self.sums = torch.zeros(len(self.metric_names), device=self.device)
        self.skipped = torch.zeros(2, device=self.device)  # steps, and their examples
        self.optimisers = self.make_optimisers()

    def make_optimisers(self) -> list[Optimiser]:
        learning_rate = self.scheduled["learning_rate"]
        return [Optimiser(some, self.train, learning_rate, self.half) for some in self.parameter_groups()]

    def parameter_groups(self) -> list[Iterable[Tensor]]:
        """Return the weights of each optimiser."""
        return [[*self.model.parameters(), *self.auxiliary.parameters()]]

    def batch(self, examples: Batch, generator: torch.Generator) -> Batch:
        """Return all that `loss` needs for some examples of `data`, random numbers included, on their device."""
        raise NotImplementedError

    def loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the loss of a batch, and its metrics summed over the batch."""
        raise NotImplementedError

    def validate(self) -> tuple[float, dict[str, float]]:
        """Return a score, lower being better, and the metrics behind it."""
        raise NotImplementedError

    def schedule(self, progress: float) -> dict[str, float]:
        """Return numbers that follow the run's progress. `loss` reads them from `scheduled`."""
        return {}

    def warmed_up(self, progress: float) -> bool:
        """Tell whether weights from now on may be kept or judged."""
        return True

    def divergence_advice(self) -> str:
        """Say which param to change if the loss is not finite."""
        raise NotImplementedError

    def set_scheduled(self, values: dict[str, float]) -> None:
        for name, value in values.items():
            self.scheduled[name].fill_(value)

    def step(self, batch: Batch) -> None:
        self.descend(self.optimisers[0], self.loss, batch)

    def descend(self, optimiser: Optimiser, loss: Callable[[Batch], tuple[Tensor, Tensor]], batch: Batch) -> None:
        """Make one update, with the batch shared out between ranks and micro-batches."""
        optimiser.zero_grad()
        count = self.train.accumulate * self.group.size
        micro_batches = [batch] if count == 1 else split(batch, -(-length(batch) // count))
        sums = torch.zeros_like(self.sums)
        for micro_batch in micro_batches[self.group.rank :: self.group.size]:
            with self.autocast:
                value, metrics = loss(micro_batch)
            (value if count == 1 else value * (length(micro_batch) / length(batch))).backward()
            sums += metrics
        self.group.share_statistics(self.model)
        if (taken := optimiser.step()) is not None:
            sums = sums.where(taken, 0)
            self.skipped[0] += ~taken
            self.skipped[1] += ~taken * length(batch)
        self.sums += sums

    def take_sums(self) -> list[float]:
        """Return the metrics summed since the last call. This waits for the device."""
        sums = self.group.sum(self.sums).tolist()
        self.sums.zero_()
        return sums

    def take_skipped(self) -> list[int]:
        """Return the steps skipped since the last call, and their examples. This waits for the device."""
        skipped = self.skipped.long().tolist()
        self.skipped.zero_()
        return skipped

    def state(self) -> dict[str, Tensor]:
        """Return the plan's tensors besides the model's, to copy into when resuming. Frozen weights need no saving."""
        frozen = {name for name, weight in self.auxiliary.named_parameters() if not weight.requires_grad}
        own = {
            f"auxiliary.{name}": tensor for name, tensor in self.auxiliary.state_dict().items() if name not in frozen
        }
        return own | {str(n): tensor for n, tensor in enumerate(t for one in self.optimisers for t in one.state)}


def _cast_frozen_networks(model: nn.Module) -> None:
    """Cast the convolutions of pretrained feature networks to bfloat16 once, as autocast would in every step."""
    for features in model.modules():
        if isinstance(features, Features):
            for layer in features.modules():
                if isinstance(layer, nn.Conv2d):
                    layer.bfloat16()


def length(batch: Batch) -> int:
    return len(next(iter(batch.values())))


def split(batch: Batch, size: int) -> list[Batch]:
    return [dict(zip(batch, some, strict=True)) for some in zip(*(x.split(size) for x in batch.values()), strict=True)]
