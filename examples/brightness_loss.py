"""A loss with a precomputed column. Use it with `objective.losses: {brightness_loss:Brightness: 100}`."""

import torch


class Brightness(torch.nn.Module):
    """The first latent unit learns how bright an image is, in standard deviations of the training images."""

    def precompute(self, batches):
        brightness = torch.cat([images.mean((1, 2, 3)) for images in batches])
        return (brightness - brightness.mean()) / brightness.std()

    def forward(self, latents, precomputed):
        return (latents[:, 0] - precomputed).square()
