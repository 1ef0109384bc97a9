"""The workers of one training run. Alone, which is the usual case, none of this does anything."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn

T = TypeVar("T")


class Team:
    def __init__(self) -> None:
        joined = distributed.is_available() and distributed.is_initialized()
        self.rank, self.size = (distributed.get_rank(), distributed.get_world_size()) if joined else (0, 1)

    def sum(self, values: Tensor) -> Tensor:
        """In place."""
        if self.size > 1:
            distributed.all_reduce(values)
        return values

    def sum_gradients(self, parameters: Sequence[Tensor]) -> None:
        if self.size == 1:
            return
        # A worker has no gradients when the last batch has too few images to go round.
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in parameters]
        total = self.sum(torch.cat([gradient.flatten() for gradient in gradients]))
        for parameter, own, part in zip(
            parameters, gradients, total.split([p.numel() for p in parameters]), strict=True
        ):
            parameter.grad = own.copy_(part.view(own.shape))

    def share_statistics(self, model: nn.Module) -> None:
        """The first worker's batch norm statistics are the ones saved, and some losses read them."""
        if self.size > 1:
            for module in model.modules():
                if isinstance(module, nn.BatchNorm2d):
                    for statistic in module.buffers():
                        distributed.broadcast(statistic, 0)

    def once(self, work: Callable[[], T]) -> T:
        """The first worker does `work`, and all get its result."""
        result: list[Any] = [work() if self.rank == 0 else None]
        if self.size > 1:
            distributed.broadcast_object_list(result)
        return result[0]
