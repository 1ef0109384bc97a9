"""Encode images to a file of latents."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from latentry.console import progress
from latentry.data.latents import write_latents
from latentry.data.pixels import FixedPixels
from latentry.models.vae import VAE


def encode_to_file(vae: VAE, images: Iterable[np.ndarray], labels: Tensor, path: Path) -> None:
    fixed, rows = FixedPixels(vae.pixels), iter(images)

    @torch.no_grad()
    def batches() -> Iterator[np.ndarray]:
        with progress("Encoding", total=len(labels), unit=" images") as bar:
            for own in labels.split(vae.batch_size):
                q = vae.encode(fixed(np.stack(list(islice(rows, len(own))))), own)
                bar.update(len(own))
                yield torch.stack([q.centre, q.stddev], 1).cpu().numpy()

    write_latents(path, batches(), len(labels), vae.latent_shape)
