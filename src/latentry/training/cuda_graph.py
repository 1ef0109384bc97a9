"""Replay a plan's whole step as one CUDA graph."""

import torch

from latentry.data.batches import Batch
from latentry.training.plan import TrainingPlan, length

EAGER_STEPS = 3  # real updates before capture, so that the libraries' workspaces exist


class GraphedStep:
    """A step that is captured again whenever a loss term joins it."""

    def __init__(self, plan: TrainingPlan) -> None:
        self.plan, self.waiting, self.eager_steps = plan, plan.waiting, 0
        self.stream = torch.cuda.Stream()  # autograd ties a weight to a stream, so warm-up and capture share one
        self.graph: torch.cuda.CUDAGraph | None = None
        self.slots: Batch = {}

    def __call__(self, batch: Batch) -> None:
        if self.plan.waiting != self.waiting:
            self.waiting, self.graph, self.eager_steps = self.plan.waiting, None, 0
        if length(batch) != self.plan.batch_size:
            self.plan.step(batch)
        elif self.eager_steps < EAGER_STEPS:
            self.eager_steps += 1
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                self.plan.step(batch)
            torch.cuda.current_stream().wait_stream(self.stream)
        else:
            self._replay(batch)

    def _replay(self, batch: Batch) -> None:
        if self.graph is None:
            self.slots, self.graph = {name: x.clone() for name, x in batch.items()}, torch.cuda.CUDAGraph()
            with torch.cuda.graph(self.graph, stream=self.stream):  # this records the step and does not run it
                self.plan.step(self.slots)
        for name, slot in self.slots.items():
            slot.copy_(batch[name])
        self.graph.replay()
