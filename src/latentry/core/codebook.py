"""A VQ-VAE's codebook (van den Oord et al. 2017), and priors over its codes.

A latent is (batch, size, H, W), with one of the codebook's vectors at each place. The posterior is a point mass, so the
KL is the codes' cost under the prior. Vectors have a fixed length (Yu et al. 2022), so that one commitment weight suits
any scale of loss.
"""

import math
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from latentry.core.latent import Draw, Posterior, PosteriorPart, Prior, PriorPart, in_float32
from latentry.nets.base import Linear, Network
from latentry.nets.causal import Causal

EMBEDDING, PRIOR_LAYERS = 16, 4
SCORES_AT_ONCE = 1 << 24


def _to_length(vectors: Tensor) -> Tensor:
    return F.normalize(vectors, dim=-1) * math.sqrt(vectors.shape[-1])


def _best(vectors: Tensor, among: Tensor) -> Tensor:
    """For each of `vectors` (N, size), the row of `among` that points most its way."""
    with torch.no_grad(), in_float32(vectors):
        pieces = vectors.split(max(1, SCORES_AT_ONCE // len(among)))
        return torch.cat([(some @ among.T).argmax(1) for some in pieces])


class Codebook(PosteriorPart):
    unit_axis, covers_prior, named = 0, False, ("commitment", "codebook")

    def __init__(self, size: int, classes: int) -> None:
        super().__init__()
        self.shape, self.encoded, self.classes = (size,), size, classes
        self.table = nn.Parameter(0.1 * torch.randn(classes * size))  # flat: Muon and weight decay pass it over

    @property
    def vectors(self) -> Tensor:
        return _to_length(self.table.view(self.classes, -1))

    def codes(self, z: Tensor) -> Tensor:
        """Latents (..., size, H, W) as their nearest codes, (..., H, W)."""
        rows = z.movedim(-3, -1)
        return _best(rows.flatten(0, -2), self.vectors).view(rows.shape[:-1])

    def latents(self, codes: Tensor) -> Tensor:
        return F.embedding(codes, self.vectors).movedim(-1, -3)

    def forward(self, encoded: Tensor) -> Posterior:
        return Quantised(self, _to_length(encoded.movedim(1, -1)).movedim(-1, 1))

    def standard_prior(self, shape: tuple[int, ...], device: torch.device) -> Prior:
        return EvenCodes(self, shape)

    def embed(self, z: Tensor) -> Tensor:
        """The nearest codes, which are all that the decoder knows. It matters for an interpolation, say."""
        return self.latents(self.codes(z)).detach() + (z - z.detach())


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
        """The code's vector, through which the gradient passes straight to the encoder."""
        return (self.mean.detach() + (self.wanted - self.wanted.detach())).expand_as(noise)

    def log_prob(self, value: Tensor) -> Tensor:
        return (self.book.codes(value) == self.codes).flatten(-2).all(-1).float().log()

    def draw(self, noise: Tensor, prior: Prior) -> Draw:
        draw = super().draw(noise, prior)
        draw.log_q = noise.new_zeros(noise.shape[:2])
        if torch.is_grad_enabled():
            draw.named = {
                "commitment": (self.wanted - self.mean.detach()).square().sum((1, 2, 3)),
                "codebook": (self.wanted.detach() - self.mean).square().sum((1, 2, 3)) + self._revival(),
            }
        return draw

    def _revival(self) -> Tensor:
        """Each code that this batch left unused is pulled to the encoder's nearest output, until it is chosen again.

        Zheng and Vedaldi (2023) move them there. As a term of the loss it needs no counts, so it survives resuming and
        several workers as they are.
        """
        vectors, outputs = self.book.vectors, self.wanted.detach().movedim(1, -1).flatten(0, 2)
        unused = vectors.new_ones(len(vectors)).index_fill_(0, self.codes.flatten(), 0)
        return (unused * (vectors - outputs[_best(vectors, outputs)]).square().sum(1)).mean()


class EvenCodes(Prior):
    """Every code is as likely as any other."""

    def __init__(self, book: Codebook, shape: tuple[int, ...]) -> None:
        self.book = book
        super().__init__(event_shape=torch.Size(shape), validate_args=False)

    def cost(self, codes: Tensor) -> Tensor:
        """Nats for each of `codes`, (N, H, W)."""
        return torch.full(codes.shape, math.log(self.book.classes), device=codes.device)

    def log_prob(self, value: Tensor) -> Tensor:
        codes = self.book.codes(value)
        return -self.cost(codes.reshape(-1, *codes.shape[-2:])).sum((1, 2)).view(codes.shape[:-2])

    def generate(self, count: int, generator: torch.Generator) -> Tensor:
        codes = torch.randint(self.book.classes, (count, *self.event_shape[1:]), generator=generator)
        return self.book.latents(codes.to(self.book.table.device))

    def kl_from(self, q: Posterior) -> Tensor | None:
        return self.cost(q.codes).flatten(1) if isinstance(q, Quantised) else None


class CodesInOrder(EvenCodes):
    """Each code given those before it in reading order."""

    def __init__(self, book: Codebook, shape: tuple[int, ...], part: "CodePrior") -> None:
        super().__init__(book, shape)
        self.part = part

    def cost(self, codes: Tensor) -> Tensor:
        part = self.part
        logits = part.head(part.causal(part.embedding(codes).movedim(-1, 1)).movedim(1, -1) + part.place)
        return -logits.float().log_softmax(-1).gather(-1, codes[..., None])[..., 0]

    def generate(self, count: int, generator: torch.Generator) -> Tensor:
        part, uniform = self.part, torch.rand(count, *self.event_shape[1:], generator=generator)
        uniform = uniform.to(part.place.device)
        codes, embedded = uniform.long(), uniform.new_zeros(count, EMBEDDING, *self.event_shape[1:])
        for row, column, context in part.causal.in_order(embedded):
            below = part.head(context + part.place[row, column]).softmax(-1).cumsum(-1)[:, :-1]
            codes[:, row, column] = (below < uniform[:, row, column, None]).sum(-1)
            embedded[..., row, column] = part.embedding(codes[:, row, column])
        return self.book.latents(codes)


class CodePrior(PriorPart):
    """A PixelCNN over the codes."""

    second_stage = True

    def __init__(self, classes: int, places: tuple[int, ...], width: int) -> None:
        super().__init__()
        self.embedding, self.causal = nn.Embedding(classes, EMBEDDING), Causal(EMBEDDING, width, PRIOR_LAYERS)
        self.place = nn.Parameter(torch.zeros(*places, width))
        self.head = nn.Sequential(nn.SiLU(), Linear(width, width), nn.SiLU(), Linear(width, classes))

    def forward(self, network: Network, posterior: PosteriorPart, device: torch.device) -> Prior:
        assert isinstance(posterior, Codebook)
        return CodesInOrder(posterior, posterior.shape + network.places, self)
