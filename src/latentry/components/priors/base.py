"""A prior's `forward()` gives p(z), a torch distribution over one latent with `sample` and `log_prob`.

`forward` may ask by name for the model's `network`, its `posterior` module, or its `device`.
"""

from typing import Annotated

from pydantic import Field
from torch import Tensor

from latentry.components.base import Component

# `model.latent_size`, for a component whose cost grows with its square.
JointSize = Annotated[int, Field(le=512)]


class PriorModule(Component):
    context = ("latent_shape", "image_shape")
    needs: tuple[str, ...] = ("posterior.real",)

    closed_form_kl = False
    any_size = False  # whether it also takes the smaller map of a crop
    second_phase = False  # whether it is trained after the rest of the model

    def start_from(self, mean_image: Tensor) -> None:
        """Fit the untrained prior to the data, where it can."""
