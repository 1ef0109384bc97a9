"""One update. It never waits for the device, and its schedules are tensors, so a CUDA graph can replay it."""

import torch
from torch import Tensor

from latentry.params.schema import Train
from latentry.training.adam import Adam
from latentry.training.hardware import uses_bfloat16
from latentry.training.muon import Muon, suits
from latentry.training.task import Task
from latentry.training.team import Team

EAGER_STEPS = 3  # real updates before capture, so that the libraries' workspaces exist


class Step:
    def __init__(self, task: Task, train: Train, device: torch.device) -> None:
        self.task, self.train, self.team = task, train, Team()
        self.parameters = [p for p in task.model.parameters() if p.requires_grad]
        self.rate = torch.zeros((), device=device)
        self.weights = {name: torch.zeros((), device=device) for name in task.weights(1.0)}
        self.sums = torch.zeros(len(task.names), device=device)
        half = uses_bfloat16(train.precision, device)
        self.autocast = torch.autocast(device.type, torch.bfloat16, enabled=half, cache_enabled=False)
        self.graphed = train.cuda_graph and device.type == "cuda"
        hidden = [p for p in self.parameters if train.optimiser == "muon" and suits(p)]
        self.optimisers: list[Adam | Muon] = [Muon(hidden, self.rate, train.weight_decay, half)] if hidden else []
        by_decay: dict[float, list[Tensor]] = {}
        for p in self.parameters:
            if not (hidden and suits(p)):
                by_decay.setdefault(train.weight_decay * (p.dim() > 1), []).append(p)
        self.optimisers += [Adam(group, self.rate, decay, train.adam_beta2) for decay, group in by_decay.items()]
        self.graph: torch.cuda.CUDAGraph | None = None
        self.slots: list[Tensor] = []
        self.eager_steps = 0

    def __call__(self, inputs: list[Tensor], rate: float, weights: dict[str, float]) -> None:
        self.rate.fill_(rate)
        for name, value in weights.items():
            self.weights[name].fill_(value)
        if self.graphed and len(inputs[0]) == self.task.batch_size:
            self._replay(inputs)
        else:
            self.update(*inputs)

    def update(self, *inputs: Tensor) -> None:
        for parameter in self.parameters:
            parameter.grad = None
        pieces = self.train.accumulate * self.team.size
        whole = pieces == 1
        every = [inputs] if whole else list(zip(*(x.chunk(pieces) for x in inputs), strict=True))
        for piece in every[self.team.rank :: self.team.size]:
            with self.autocast:
                loss, figures = self.task.loss(self.weights, *piece)
            (loss if whole else loss * (len(piece[0]) / len(inputs[0]))).backward()
            self.sums += figures
        self.team.sum_gradients(self.parameters)
        self.team.share_statistics(self.task.model)
        if self.train.clip_norm:
            torch.nn.utils.clip_grad_norm_(
                self.parameters, self.train.clip_norm, foreach=self.rate.device.type != "mps"
            )
        for optimiser in self.optimisers:
            optimiser.step()

    def take_sums(self) -> list[float]:
        """The figures summed since the last call. This waits for the device."""
        sums = self.team.sum(self.sums).tolist()
        self.sums.zero_()
        return sums

    def state(self) -> dict[str, Tensor]:
        """The optimisers' own tensors: copy into them to restore."""
        return {str(number): x for number, x in enumerate(x for one in self.optimisers for x in one.state)}

    def _replay(self, inputs: list[Tensor]) -> None:
        if self.eager_steps < EAGER_STEPS:
            self.eager_steps += 1
            side = torch.cuda.Stream()
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                self.update(*inputs)
            torch.cuda.current_stream().wait_stream(side)
            return
        if self.graph is None:
            self.slots, self.graph = [x.clone() for x in inputs], torch.cuda.CUDAGraph()
            with torch.cuda.graph(self.graph):  # this records the update and does not run it
                self.update(*self.slots)
        for slot, x in zip(self.slots, inputs, strict=True):
            slot.copy_(x)
        self.graph.replay()
