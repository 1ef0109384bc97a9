"""A VQ-VAE's codebook (van den Oord et al. 2017).

A latent is (batch, size, H, W), with one of the codebook's vectors at each position. The posterior is a point mass, so
the KL is the codes' cost under the prior. Vectors have a fixed length (Yu et al. 2022), so that one commitment weight
suits any scale of loss.
"""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import Annotated, cast

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.distributions import Distribution
from torch.nn import functional as F

from latentry.components.base import in_float32
from latentry.components.distributions import Posterior, PosteriorSample, Prior
from latentry.components.layers import Classes
from latentry.components.posteriors.base import PosteriorModule

SCORES_AT_ONCE = 1 << 24


def _to_length(vectors: Tensor) -> Tensor:
    return F.normalize(vectors, dim=-1) * math.sqrt(vectors.shape[-1])


def _best(vectors: Tensor, among: Tensor) -> Tensor:
    """Find, for each of `vectors` (N, size), the row of `among` that points most its way."""
    with torch.no_grad(), in_float32(vectors):
        # An exported graph cannot have a number of chunks that follows the batch size.
        chunks = [vectors] if torch.compiler.is_exporting() else vectors.split(max(1, SCORES_AT_ONCE // len(among)))
        return torch.cat([(some @ among.T).argmax(1) for some in chunks])


class Codebook(PosteriorModule):
    needs = ("network.spatial",)
    parameters_per_latent, unit_axis = 1, 0
    objective_params, commitment = ("commitment",), 0.25
    quantised = bounded_support = True
    real = stochastic = reparameterised = False

    def __init__(self, latent_size: Annotated[int, Field(ge=2)], classes: Classes = 16) -> None:
        super().__init__()
        self.classes = classes
        self.table = nn.Parameter(0.1 * torch.randn(classes * latent_size))  # flat: Muon and weight decay pass it over

    @property
    def vectors(self) -> Tensor:
        return _to_length(self.table.view(self.classes, -1))

    def codes(self, z: Tensor) -> Tensor:
        """Turn latents (..., size, H, W) into their nearest codes, (..., H, W)."""
        rows = z.movedim(-3, -1)
        return _best(rows.flatten(0, -2), self.vectors).view(rows.shape[:-1])

    def latents(self, codes: Tensor) -> Tensor:
        return F.embedding(codes, self.vectors).movedim(-1, -3)

    def forward(self, encoded: Tensor) -> Posterior:
        return Quantised(self, _to_length(encoded.movedim(1, -1)).movedim(-1, 1))

    def standard_prior(self, shape: tuple[int, ...], device: torch.device) -> Prior:
        return EvenCodes(self, shape)

    def embed(self, z: Tensor) -> Tensor:
        """Replace latents by their nearest codes, which are all that the decoder knows, as an interpolation needs."""
        return self.latents(self.codes(z)).detach() + (z - z.detach())

    def extra_loss_weights(self) -> dict[str, float]:
        return {"commitment": self.commitment, "codebook": 1.0}

    def diagnostics(self, posteriors: Iterable[Posterior], unit_kl: np.ndarray | None) -> dict[str, float]:
        """Return the share of codes that some image uses, and the perplexity of their use."""
        counts = np.zeros(self.classes)
        for q in posteriors:
            counts += np.bincount(cast(Quantised, q).codes.flatten().cpu().numpy(), minlength=self.classes)
        shares = counts[counts > 0] / counts.sum()
        perplexity = float(np.exp(-shares @ np.log(shares)))
        return {"codebook_use": len(shares) / self.classes, "codebook_perplexity": perplexity}


class Quantised(Posterior):
    def __init__(self, book: Codebook, wanted: Tensor) -> None:
        self.book, self.wanted, self.codes, self.device = book, wanted, book.codes(wanted), wanted.device
        super().__init__(wanted.shape[:1], wanted.shape[1:], validate_args=False)

    @cached_property
    def mean(self) -> Tensor:
        return self.book.latents(self.codes)

    @property
    def variance(self) -> Tensor:
        return torch.zeros_like(self.mean)

    def from_noise(self, noise: Tensor) -> Tensor:
        """Return the code's vector, through which the gradient passes straight to the encoder."""
        return (self.mean.detach() + (self.wanted - self.wanted.detach())).expand_as(noise)

    def log_prob(self, value: Tensor) -> Tensor:
        return (self.book.codes(value) == self.codes).flatten(-2).all(-1).float().log()

    def sample_with(self, noise: Tensor, prior: Distribution) -> PosteriorSample:
        sample = super().sample_with(noise, prior)
        sample.log_q = noise.new_zeros(noise.shape[:2])
        if torch.is_grad_enabled():
            sample.extra_losses = {
                "commitment": (self.wanted - self.mean.detach()).square().sum((1, 2, 3)),
                "codebook": (self.wanted.detach() - self.mean).square().sum((1, 2, 3)) + self._revival(),
            }
        return sample

    def _revival(self) -> Tensor:
        """Pull each code that this batch left unused towards the encoder's nearest output, until it is chosen again.

        Zheng and Vedaldi (2023) move them there. As a term of the loss it needs no counts, so it survives resuming and
        several workers as they are.
        """
        vectors, outputs = self.book.vectors, self.wanted.detach().movedim(1, -1).flatten(0, 2)
        unused = vectors.new_ones(len(vectors)).index_fill_(0, self.codes.flatten(), 0)
        return (unused * (vectors - outputs[_best(vectors, outputs)]).square().sum(1)).mean()


class EvenCodes(Prior):
    """A prior under which every code is as likely as any other."""

    def __init__(self, book: Codebook, shape: tuple[int, ...]) -> None:
        self.book = book
        super().__init__(event_shape=torch.Size(shape), validate_args=False)

    def cost(self, codes: Tensor) -> Tensor:
        """Return nats for each of `codes`, (N, H, W)."""
        return torch.full(codes.shape, math.log(self.book.classes), device=codes.device)

    def log_prob(self, value: Tensor) -> Tensor:
        codes = self.book.codes(value)
        return -self.cost(codes.reshape(-1, *codes.shape[-2:])).sum((1, 2)).view(codes.shape[:-2])

    def generate(self, count: int, generator: torch.Generator) -> Tensor:
        codes = torch.randint(self.book.classes, (count, *self.event_shape[1:]), generator=generator)
        return self.book.latents(codes.to(self.book.table.device))

    def kl_from(self, q: Posterior) -> Tensor | None:
        return self.cost(q.codes).flatten(1) if isinstance(q, Quantised) else None
