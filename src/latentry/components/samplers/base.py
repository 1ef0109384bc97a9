"""A sampler is fitted to a trained model's latents, and `vae.sample` then draws from it in place of the prior.

`fit(latents, labels)` is given several posterior samples of each training image, (samples, images, *latent_shape),
and the images' class numbers, (images,). `forward(noise, labels)` turns standard normal noise, (batch, noise_size),
into latents, (batch, *latent_shape). Where the images have no classes, `class_count` is 1 and every label is 0.

A sampler changes no metric in nats, since the ELBO keeps the model's own prior.
"""

import math

from torch import Tensor

from latentry.components.base import Component


class Sampler(Component):
    context = ("latent_shape", "class_count")
    needs: tuple[str, ...] = ("posterior.real",)

    fitted = True  # False if it stands for the model's own prior
    extra_noise = 0  # values of noise after the latent's own, such as one that picks a component

    def noise_size(self, latent_shape: tuple[int, ...]) -> int:
        return math.prod(latent_shape) + self.extra_noise

    def fit(self, latents: Tensor, labels: Tensor) -> None:
        """Learn the distribution of the latents. Torch's global generator is seeded."""
        raise NotImplementedError
