"""An exponential moving average of a model's weights."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn


class Average:
    def __init__(self, model: nn.Module, decay: float) -> None:
        self.decay = decay
        self.live = {name: tensor for name, tensor in model.state_dict().items() if tensor.is_floating_point()}
        self.state: dict[str, Tensor] = {name: tensor.clone() for name, tensor in self.live.items()}

    def update(self, step: int) -> None:
        """Update the average.

        Early on it spans a tenth of the steps so far, so that it forgets the untrained weights.
        """
        lerp = get_ema_multi_avg_fn(min(self.decay, step / (step + 10)))
        lerp(list(self.state.values()), list(self.live.values()), None)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Within the block, the model has the averaged weights."""
        own = {name: tensor.clone() for name, tensor in self.live.items()}
        self._load(self.state)
        try:
            yield
        finally:
            self._load(own)

    @torch.no_grad()
    def _load(self, weights: dict[str, Tensor]) -> None:
        for name, tensor in self.live.items():
            tensor.copy_(weights[name])
