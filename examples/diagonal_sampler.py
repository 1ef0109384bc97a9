"""A sampler: a diagonal Gaussian for each class. Use it with `model.sampler: diagonal_sampler:Diagonal`."""

import torch


class Diagonal(torch.nn.Module):
    def __init__(self, latent_shape, class_count):
        super().__init__()
        self.mean = torch.nn.Buffer(torch.zeros(class_count, *latent_shape))
        self.std = torch.nn.Buffer(torch.ones(class_count, *latent_shape))

    def fit(self, latents, labels):
        for label in labels.unique():
            self.std[label], self.mean[label] = torch.std_mean(latents[:, labels == label], (0, 1))

    def forward(self, noise, labels):
        return self.mean[labels] + self.std[labels] * noise.view(-1, *self.mean.shape[1:])
