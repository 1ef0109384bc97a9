"""Muon (Jordan et al. 2024): momentum whose update is made nearly orthogonal, for hidden layers' matrices.

torch.optim.Muon takes 2-D weights one at a time. This takes convolution kernels too, and all of a shape at once.
The update is scaled to the size of Adam's (Liu et al. 2025), so that the two share a learning rate and weight decay.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

MOMENTUM = 0.95
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
ITERATIONS = 5
ADAM_RMS = 0.2


def suits(weight: Tensor) -> bool:
    """Kernels and square matrices. The oblong matrices at a network's ends gain little and cost the most."""
    return weight.dim() == 4 or (weight.dim() == 2 and weight.shape[0] == weight.shape[1])


def orthogonalise(matrices: Tensor) -> Tensor:
    """(B, M, N) with every singular value moved to about 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    a, b, c = NEWTON_SCHULZ
    x = matrices / (torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class Muon:
    def __init__(self, weights: Sequence[Tensor], learning_rate: Tensor, weight_decay: float, half: bool) -> None:
        self.learning_rate, self.weight_decay, self.dtype = (
            learning_rate,
            weight_decay,
            torch.bfloat16 if half else torch.float32,
        )
        self.groups: dict[torch.Size, list[Tensor]] = {}
        for weight in weights:
            self.groups.setdefault(weight.shape, []).append(weight)
        self.momenta = {shape: torch.zeros_like(_stack(group)) for shape, group in self.groups.items()}

    @property
    def state(self) -> list[Tensor]:
        return list(self.momenta.values())

    @torch.no_grad()
    def step(self) -> None:
        for shape, group in self.groups.items():
            gradients = _stack([weight.grad for weight in group])  # type: ignore[misc]
            momenta = self.momenta[shape].lerp_(gradients, 1 - MOMENTUM)
            updates = orthogonalise(gradients.lerp_(momenta, MOMENTUM).to(self.dtype))
            size, decay = (
                -ADAM_RMS * max(updates.shape[1:]) ** 0.5 * self.learning_rate,
                1 - self.learning_rate * self.weight_decay,
            )
            for weight, update in zip(group, updates, strict=True):
                inputs_last = weight.movedim(1, -1)
                inputs_last.mul_(decay).addcmul_(update.reshape(inputs_last.shape), size)


def _stack(weights: Sequence[Tensor]) -> Tensor:
    """(B, outputs, inputs), in the order in which channels-last kernels are stored."""
    return torch.stack([weight.detach().movedim(1, -1).flatten(1) for weight in weights])
