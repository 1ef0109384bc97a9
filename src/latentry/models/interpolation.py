"""Paths through latent space."""

import torch
from torch import Tensor


def linear(start: Tensor, end: Tensor, steps: int) -> Tensor:
    """(steps, *event), from `start` to `end` in a straight line."""
    return torch.lerp(start, end, _shares(start, steps))


def spherical(start: Tensor, end: Tensor, steps: int) -> Tensor:
    """Along an arc (White 2016). It stays as far from the origin as the prior's mass does; a line cuts inside."""
    angle = torch.cosine_similarity(start.flatten(), end.flatten(), 0).clamp(-1, 1).acos()
    if angle.sin() < 1e-3:
        return linear(start, end, steps)
    share = _shares(start, steps)
    return (((1 - share) * angle).sin() * start + (share * angle).sin() * end) / angle.sin()


def nearer_end(steps: int) -> list[int]:
    """For each step of a path: 0 for its start, or 1 for its end."""
    return [2 * step // steps for step in range(steps)]


def traversal(z: Tensor, unit: int, steps: int) -> Tensor:
    """Copies of `z` with one coordinate swept from -3 to 3. In a spatial latent, `unit` is a whole channel."""
    path = z.expand(steps, *z.shape).clone()
    path[:, unit] = 6 * _shares(z[unit], steps) - 3
    return path


def plane(steps: int) -> Tensor:
    """(steps * steps, 2): a grid over -3..3, in reading order."""
    axis = torch.linspace(-3, 3, steps)
    return torch.cartesian_prod(axis.flip(0), axis).flip(1)


def _shares(like: Tensor, steps: int) -> Tensor:
    return torch.linspace(0, 1, steps, device=like.device).view(-1, *[1] * like.dim())
