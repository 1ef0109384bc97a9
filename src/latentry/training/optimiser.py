"""The optimiser of a set of weights: Muon for hidden layers if params say so, and AdamW for the rest."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from latentry.config.schema import Train
from latentry.training.adam import Adam
from latentry.training.muon import Muon, suits
from latentry.training.process_group import ProcessGroup


class Optimiser:
    def __init__(
        self,
        weights: Iterable[Tensor],
        train: Train,
        learning_rate: Tensor,
        half: bool,
        suits: Callable[[Tensor], bool] = suits,
    ) -> None:
        """Set up the update rules. `suits` picks Muon's weights, and the plan fills `learning_rate` before a step."""
        self.weights = [weight for weight in weights if weight.requires_grad]
        self.clip_norm, self.learning_rate, self.group = train.clip_norm, learning_rate, ProcessGroup()
        hidden = [weight for weight in self.weights if train.optimiser == "muon" and suits(weight)]
        self.rules: list[Adam | Muon] = [Muon(hidden, learning_rate, train.weight_decay, half)] if hidden else []
        by_decay: dict[float, list[Tensor]] = {}
        for weight in self.weights:
            if not (hidden and suits(weight)):
                by_decay.setdefault(train.weight_decay * (weight.dim() > 1), []).append(weight)
        betas = (train.adam_beta1, train.adam_beta2)
        self.rules += [Adam(some, learning_rate, decay, betas) for decay, some in by_decay.items()]

    @property
    def state(self) -> list[Tensor]:
        return [tensor for rule in self.rules for tensor in rule.state]

    def zero_grad(self) -> None:
        for weight in self.weights:
            weight.grad = None

    def step(self) -> Tensor | None:
        """Update the weights.

        With clipping, skip a step whose gradient is not finite, and return whether it was taken.
        """
        for weight in self.weights:
            if weight.grad is None:  # the loss does not use it, or the last batch had no image for this rank
                weight.grad = torch.zeros_like(weight)
        self.group.sum_gradients(self.weights)
        taken = self._clip(self.clip_norm) if self.clip_norm else None
        for rule in self.rules:
            rule.step()
        return taken

    def _clip(self, limit: float) -> Tensor:
        """Clip the gradients.

        A skipped step gets none and a learning rate of 0, since a GPU cannot branch without waiting.
        """
        taken = torch.nn.utils.clip_grad_norm_(self.weights, limit, foreach=not self.weights[0].is_mps).isfinite()
        for weight in self.weights:
            weight.grad.nan_to_num_(0, 0, 0)  # type: ignore[union-attr]
        self.learning_rate.mul_(taken)
        return taken
