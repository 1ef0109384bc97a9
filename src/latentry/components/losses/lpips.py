"""LPIPS as a loss."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field

from latentry.components.features import LpipsDistance
from latentry.components.losses.base import Loss, Start, require_eager
from latentry.config.schema import Params


class Lpips(LpipsDistance, Loss):
    """The LPIPS term.

    VGG-16 costs several times a small autoencoder, so a CPU gains from a late start and fewer blocks.
    """

    per_value = True

    def __init__(self, lpips_start: Start = 0.0, lpips_depth: Annotated[int, Field(ge=1, le=5)] = 5) -> None:
        super().__init__(lpips_depth)
        self.start = lpips_start

    @classmethod
    def check_params(cls, params: Params, options: Mapping[str, Any]) -> None:
        super().check_params(params, options)
        if options["lpips_start"]:
            require_eager("objective.lpips_start", params)
