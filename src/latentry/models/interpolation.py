"""Paths through latent space."""

import torch
from torch import Tensor


def linear(start: Tensor, end: Tensor, steps: int) -> Tensor:
    """Return a straight path (steps, *event) from `start` to `end`."""
    return torch.lerp(start, end, _shares(start, steps))


def spherical(start: Tensor, end: Tensor, steps: int) -> Tensor:
    """Return a path along an arc (White 2016).

    It stays as far from the origin as the prior's mass does, where a line cuts inside.
    """
    angle = torch.cosine_similarity(start.flatten(), end.flatten(), 0).clamp(-1, 1).acos()
    if angle.sin() < 1e-3:
        return linear(start, end, steps)
    share = _shares(start, steps)
    return (((1 - share) * angle).sin() * start + (share * angle).sin() * end) / angle.sin()


def nearer_end(steps: int) -> list[int]:
    """Return, for each step of a path, 0 if it is nearer the start and 1 if it is nearer the end."""
    return [2 * step // steps for step in range(steps)]


def _shares(like: Tensor, steps: int) -> Tensor:
    return torch.linspace(0, 1, steps, device=like.device).view(-1, *[1] * like.dim())
