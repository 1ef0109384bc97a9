"""An image's embedding: its latent's centre as one short vector."""

import math

from torch import Tensor
from torch.nn import functional as F

from latentry.models.vae import VAE

MOST_DIMENSIONS = 256


def embedding(vae: VAE, centres: Tensor) -> Tensor:
    """Turn `centres` (N, *latent_shape) into embeddings (N, D).

    A hierarchy gives its top units, and a map is averaged down.

    A plain vector stays whole, since its units have no order.
    """
    if vae.posterior_module.level_sizes:
        return centres[:, :MOST_DIMENSIONS]
    if not vae.network.spatial:
        return centres.flatten(1)
    *channels, rows, columns = vae.latent_shape
    positions = max(1, MOST_DIMENSIONS // math.prod(channels))
    kept_rows = max(1, min(rows, positions, math.isqrt(positions * rows // columns)))
    return F.adaptive_avg_pool2d(centres.flatten(1, -3), (kept_rows, min(columns, positions // kept_rows))).flatten(1)
