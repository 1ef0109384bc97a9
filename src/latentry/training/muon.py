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
WIDE = 8  # columns for each row, as in a 3 x 3 kernel


def suits(weight: Tensor) -> bool:
    """Tell whether Muon takes a weight, as it does kernels and square matrices.

    Oblong ones gain little and cost the most.
    """
    return weight.dim() == 4 or (weight.dim() == 2 and weight.shape[0] == weight.shape[1])


def orthogonalise(matrices: Tensor) -> Tensor:
    """Move every singular value of the matrices (B, M, N) to about 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    x = matrices / (torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True) + 1e-7)
    if x.dtype == torch.float32 and x.shape[2] >= WIDE * x.shape[1]:
        return _through_gram(_through_gram(x, ITERATIONS - 2), 2)  # all at once, rounding errors would grow too far
    return iterate(x)


def iterate(x: Tensor) -> Tensor:
    """Run the Newton-Schulz iterations on matrices whose singular values are at most 1."""
    a, b, c = NEWTON_SCHULZ
    for _ in range(ITERATIONS):
        gram = _times(x, x.mT)
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


def _through_gram(x: Tensor, iterations: int) -> Tensor:
    """Run the same iterations on the Gram matrix.

    Each multiplies `x` by a polynomial in it, so only the ends need `x`.
    """
    a, b, c = NEWTON_SCHULZ
    gram, product = _times(x, x.mT), None
    for left in reversed(range(iterations)):
        factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal(dim1=1, dim2=2).add_(a)
        product = factor if product is None else _times(factor, product)
        if left:
            gram = _times(_times(factor, gram), factor)
    return x if product is None else _times(product, x)


def _times(a: Tensor, b: Tensor) -> Tensor:
    """Multiply matrices. For an outer product, CUDA's `bmm` would compile a kernel, which needs a C compiler."""
    return a * b if a.shape[2] == 1 else a.bmm(b)


class Muon:
    def __init__(self, weights: Sequence[Tensor], learning_rate: Tensor, weight_decay: float, half: bool) -> None:
        self.learning_rate, self.weight_decay = learning_rate, weight_decay
        self.dtype = torch.bfloat16 if half else torch.float32
        groups: dict[torch.Size, list[Tensor]] = {}
        for weight in weights:
            groups.setdefault(weight.shape, []).append(weight)
        self.weights = [weight for group in groups.values() for weight in group]
        # A stack holds its weights' gradients, then their updates, in the order of a channels-last kernel.
        stacks = [group[0].new_zeros(len(group), *group[0].movedim(1, -1).shape) for group in groups.values()]
        self.slots = [slot.movedim(-1, 1) for stack in stacks for slot in stack]
        self.stacks = [stack.flatten(2) for stack in stacks]
        self.state = [torch.zeros_like(stack) for stack in self.stacks]  # the momenta

    @torch.no_grad()
    def step(self) -> None:
        torch._foreach_copy_(self.slots, [weight.grad for weight in self.weights])  # type: ignore[misc]
        for stack, momenta in zip(self.stacks, self.state, strict=True):
            momenta.lerp_(stack, 1 - MOMENTUM)
            stack.copy_(orthogonalise(stack.lerp_(momenta, MOMENTUM).to(self.dtype)))
        torch._foreach_mul_(self.stacks, [-ADAM_RMS * max(stack.shape[1:]) ** 0.5 for stack in self.stacks])
        torch._foreach_mul_(self.stacks, self.learning_rate)
        torch._foreach_mul_(self.weights, 1 - self.learning_rate * self.weight_decay)
        torch._foreach_add_(self.weights, self.slots)
