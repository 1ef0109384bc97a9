"""A mixture of Gaussians with full covariances, fitted to the latents after training (Ghosh et al. 2020)."""

import math
import warnings

import torch
from torch import Tensor, nn

from latentry.components.distributions import as_uniform
from latentry.components.samplers.base import Sampler
from latentry.errors import UserError

COMPONENTS = 10  # shared out between the classes, of which each gets at least one
IMAGES_PER_COMPONENT = 20  # on fewer, a component's samples would be near copies of its images
MOST_ROWS, ITERATIONS, JITTER = 4000, 20, 1e-4
MOST_DIMENSIONS = 1024


class Mixture(Sampler):
    needs, extra_noise = ("network.vector", "posterior.real"), 1

    def __init__(self, latent_shape: tuple[int, ...], class_count: int) -> None:
        super().__init__()
        if (size := math.prod(latent_shape)) > MOST_DIMENSIONS:
            raise UserError(
                f"model.sampler mixture takes at most {MOST_DIMENSIONS:,} latents, not {size:,}. "
                "Lower model.latent_size, or set model.sampler to prior."
            )
        shape = (class_count, math.ceil(COMPONENTS / class_count))
        self.thresholds = nn.Buffer(torch.full(shape, 2.0))  # the cumulative weights, of which the last is never passed
        self.means = nn.Buffer(torch.zeros(*shape, size))
        self.scales = nn.Buffer(torch.eye(size).expand(*shape, -1, -1).flatten(2).clone())  # Cholesky factors

    def fit(self, latents: Tensor, labels: Tensor) -> None:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.mixture import GaussianMixture
        from threadpoolctl import threadpool_limits  # more threads only fight for the cores

        for label in labels.unique().tolist():
            own = latents[:, labels == label]
            count = max(1, min(self.means.shape[1], own.shape[1] // IMAGES_PER_COMPONENT))
            rows = own[:, torch.randperm(own.shape[1])].flatten(0, 1)[:MOST_ROWS].cpu().double().numpy()
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning), threadpool_limits(1, "blas"):
                found = GaussianMixture(count, reg_covar=JITTER, max_iter=ITERATIONS, random_state=0).fit(rows)
            self.thresholds[label, : count - 1] = torch.from_numpy(found.weights_.cumsum()[:-1])
            self.means[label, :count] = torch.from_numpy(found.means_)
            self.scales[label, :count] = torch.linalg.cholesky(torch.from_numpy(found.covariances_)).flatten(1)

    def forward(self, noise: Tensor, labels: Tensor) -> Tensor:
        size = self.means.shape[2]
        component = (as_uniform(noise[:, size:]) > self.thresholds[labels]).sum(1)
        scales = self.scales[labels, component].unflatten(1, (size, size))
        return self.means[labels, component] + (scales * noise[:, None, :size]).sum(2)
