"""What all components share.

A component is a torch module. Its constructor's keyword arguments are its options, except for those named in
`context`, which latentry gives it if it asks for them. Its class attributes declare facts about it. A user's class
need not derive from anything here: it is given its kind's base class, whose defaults are the safe, general ones.
"""

import inspect
from collections.abc import Mapping
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from latentry.components.hub import HubNetwork
from latentry.config.schema import Params
from latentry.errors import UserError

MAX_IN_ORDER = 64 * 64  # positions that are sampled one at a time


class Component(nn.Module):
    context: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()  # of the other components: see config/combinations.py
    binary_pixels: bool | None = None  # True if it is only for binary pixels, False if only for 256 levels
    requirements: tuple[str, ...] = ()  # packages that a saved model needs for it
    downloads: tuple[HubNetwork, ...] = ()  # `check` fetches them before any work
    selectable = True  # False if a param of its own turns it on

    @classmethod
    def has(cls, fact: str) -> bool:
        return getattr(cls, fact, False) is True

    @classmethod
    @cache
    def inputs(cls) -> tuple[str, ...]:
        """Return the names that `forward` asks for, in the kinds that are given their inputs by name."""
        arguments = list(inspect.signature(cls.forward).parameters.values())[1:]
        return tuple(one.name for one in arguments if one.default is one.empty and one.kind != one.VAR_POSITIONAL)

    @classmethod
    def check_params(cls, params: Params, options: Mapping[str, Any]) -> None:
        """Raise UserError for params that it cannot work with."""


def zeroed(layer: nn.Module) -> nn.Module:
    """Set a layer's weights to zero, for a branch that should start by adding nothing."""
    for weight in layer.parameters():
        weight.data.zero_()
    return layer


def in_float32(like: Tensor) -> torch.autocast:
    """Turn autocast off, for matrix products that a density is read from."""
    return torch.autocast(like.device.type, enabled=False)


def require_few(what: str, sides: tuple[int, ...]) -> None:
    """Refuse a map that is too large for its positions to be sampled one at a time."""
    if (count := torch.Size(sides).numel()) > MAX_IN_ORDER:
        raise UserError(
            f"{what} one at a time, and at most {MAX_IN_ORDER:,} (64 x 64), not {count:,}. Lower data.size."
        )
