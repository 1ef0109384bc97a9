"""LPIPS as a loss."""

from typing import Annotated

from pydantic import Field

from latentry.components.features import LpipsDistance
from latentry.components.losses.base import Loss, Start


class Lpips(LpipsDistance, Loss):
    """The LPIPS term.

    VGG-16 costs several times a small autoencoder, so a CPU gains from a late start and fewer blocks.
    """

    per_value = True

    def __init__(self, lpips_start: Start = 0.0, lpips_depth: Annotated[int, Field(ge=1, le=5)] = 5) -> None:
        super().__init__(lpips_depth)
        self.start = lpips_start
