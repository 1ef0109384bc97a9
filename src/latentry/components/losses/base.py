"""An extra loss term. `forward` asks by name for what it needs of a batch, and gives a value for each image.

The names are those of `latentry.models.outputs.INPUTS`, or of the batch's columns. `encoder` is a function that gives
the posterior of other images.

A term that has `precompute(batches)` is given the training images once, in order, and gives a row for each. Its
`forward` then asks for `precomputed`.

A term that declares `adversarial` is a discriminator. Its weights get an optimiser of their own, which minimises its
`discriminator_loss`. That takes `features` if its `forward` does, and else images and reconstructions.
"""

from typing import Annotated

from pydantic import Field

from latentry.components.base import Component
from latentry.components.features import RESNET

Start = Annotated[float, Field(ge=0, le=0.95)]
FEATURES_START = 0.25


class Loss(Component):
    context = ("image_shape", "latent_shape", "dataset_size")

    per_value = False  # whether its weight is for each pixel value, so that it keeps pace with nats at any size
    adversarial = False
    adaptive_weight = True  # of an adversarial term: whether its weight is a share of the other terms' gradient
    learning_rate: float | None = None  # of an adversarial term: for Adam without momentum. None follows `train`
    dispensable = False  # whether weights from before its start may be kept, if they validate better
    start = 0.0  # the share of the run that passes before the term is computed


class FeatureLoss(Loss):
    """A term on `features`. However many there are, they share one pass through the frozen network."""

    per_value, dispensable, downloads = True, True, (RESNET,)
