"""AdamW as one call of torch's fused kernel. In a small model, torch.optim's bookkeeping costs as much again."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

BETA1, EPSILON = 0.9, 1e-8


class Adam:
    def __init__(self, weights: Sequence[Tensor], rate: Tensor, weight_decay: float, beta2: float) -> None:
        self.weights, self.rate = list(weights), rate
        self.settings: dict[str, Any] = {"beta1": BETA1, "beta2": beta2, "weight_decay": weight_decay, "eps": EPSILON}
        self.steps = torch.zeros_like(rate)
        self.means, self.squares = ([torch.zeros_like(weight) for weight in weights] for _ in range(2))

    @property
    def state(self) -> list[Tensor]:
        return [self.steps, *self.means, *self.squares]

    @torch.no_grad()
    def step(self) -> None:
        self.steps += 1
        gradients: list = [weight.grad for weight in self.weights]
        steps = [self.steps] * len(self.weights)
        torch._fused_adamw_(
            self.weights,
            gradients,
            self.means,
            self.squares,
            [],
            steps,
            lr=self.rate,
            amsgrad=False,
            maximize=False,
            **self.settings,
        )
