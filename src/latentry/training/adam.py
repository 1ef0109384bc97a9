"""AdamW by torch's fused kernel. Its Optimizer class would add a second of imports, and bookkeeping to every step."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

EPSILON = 1e-8


class Adam:
    def __init__(
        self, weights: Sequence[Tensor], learning_rate: Tensor, weight_decay: float, betas: tuple[float, float]
    ) -> None:
        self.weights = list(weights)
        self.settings: dict[str, Any] = {"lr": learning_rate, "weight_decay": weight_decay, "eps": EPSILON}
        self.settings |= {"beta1": betas[0], "beta2": betas[1], "amsgrad": False, "maximize": False}
        self.steps = learning_rate.new_zeros(len(weights))
        self.step_of_each = list(self.steps)
        self.means, self.squares = ([torch.zeros_like(weight) for weight in weights] for _ in range(2))

    @property
    def state(self) -> list[Tensor]:
        return [self.steps, *self.means, *self.squares]

    @torch.no_grad()
    def step(self) -> None:
        gradients: list = [weight.grad for weight in self.weights]
        self.steps += 1
        torch._fused_adamw_(self.weights, gradients, self.means, self.squares, [], self.step_of_each, **self.settings)
