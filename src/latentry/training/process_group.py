"""Share tensors between the workers of one training run. With one worker, none of this does anything."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn

T = TypeVar("T")


class PeerLost(ConnectionError):
    """Another worker has died, so this one's error is not the cause."""


class ProcessGroup:
    def __init__(self) -> None:
        joined = distributed.is_available() and distributed.is_initialized()
        self.rank, self.size = (distributed.get_rank(), distributed.get_world_size()) if joined else (0, 1)

    def sum(self, values: Tensor) -> Tensor:
        """Sum `values` over the workers, in place."""
        if self.size > 1:
            _collective(distributed.all_reduce, values)
        return values

    def sum_gradients(self, parameters: Sequence[Tensor]) -> None:
        if self.size == 1:
            return
        gradients: list = [parameter.grad for parameter in parameters]
        total = self.sum(torch.cat([gradient.flatten() for gradient in gradients]))
        for own, summed in zip(gradients, total.split([gradient.numel() for gradient in gradients]), strict=True):
            own.copy_(summed.view(own.shape))

    def share_statistics(self, model: nn.Module) -> None:
        """Give every worker rank 0's batch norm statistics, which are the ones saved. Some losses read them."""
        if self.size > 1:
            for module in model.modules():
                if isinstance(module, nn.BatchNorm2d):
                    for statistic in module.buffers():
                        _collective(distributed.broadcast, statistic, 0)

    def once(self, work: Callable[[], T]) -> T:
        """Do `work` on rank 0, and return its result on every rank."""
        result: list[Any] = [work() if self.rank == 0 else None]
        if self.size > 1:
            _collective(distributed.broadcast_object_list, result)
        return result[0]


def _collective(operation: Callable[..., object], *arguments: Any) -> None:
    try:
        operation(*arguments)
    except RuntimeError as error:
        raise PeerLost(str(error)) from error
