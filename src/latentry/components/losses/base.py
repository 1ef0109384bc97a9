"""An extra loss term. `forward` asks by name for what it needs of a batch, and gives a value for each image.

The names are those of `latentry.models.outputs.INPUTS`.

A term that declares `adversarial` is a discriminator. Its weights get an optimiser of their own, which minimises its
`discriminator_loss(images, reconstructions)`, and the term's weight is a share of the other terms' gradient.
"""

from typing import Annotated

from pydantic import Field

from latentry.components.base import Component
from latentry.config.schema import Params
from latentry.errors import UserError

Start = Annotated[float, Field(ge=0, le=0.95)]


class Loss(Component):
    context = ("image_shape", "latent_shape", "dataset_size")

    per_value = False  # whether its weight is for each pixel value, so that it keeps pace with nats at any size
    adversarial = False
    start = 0.0  # the share of the run that passes before the term is computed


def require_eager(what: str, params: Params) -> None:
    if params.train.cuda_graph:
        raise UserError(f"With {what}, the steps differ, so no CUDA graph can replay them. Set train.cuda_graph false.")
