"""An extra loss term. `forward` asks by name for what it needs of a batch, and gives a value for each image.

The names are those of `latentry.models.outputs.Outputs`: images, labels, posterior, prior, latents, reconstructions.
"""

from latentry.components.base import Component


class Loss(Component):
    context = ("image_shape", "latent_shape", "dataset_size")

    per_value = False  # whether its weight is for each pixel value, so that it keeps pace with nats at any size
