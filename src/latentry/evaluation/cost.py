"""Measure a network's size and speed."""

import time
from collections.abc import Callable

import torch
from torch import Tensor, nn

ROUNDS = 3


def parameters(network: nn.Module) -> int:
    return sum(weight.numel() for weight in network.parameters())


@torch.no_grad()
def seconds(*contenders: Callable[[], Tensor]) -> list[float]:
    """Return the least time that each takes. They take turns, so that other work on the machine slows all alike."""

    def once(work: Callable[[], Tensor]) -> float:
        start = time.perf_counter()
        work().cpu()  # which waits for a GPU
        return time.perf_counter() - start

    rounds = [[once(work) for work in contenders] for _ in range(ROUNDS)]
    return [min(times) for times in zip(*rounds, strict=True)]
