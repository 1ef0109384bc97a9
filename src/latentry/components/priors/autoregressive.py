"""A PixelCNN over a codebook's codes, trained once the rest of the VQ-VAE is."""

import torch
from torch import Tensor, nn

from latentry.components.base import require_few
from latentry.components.causal import Causal
from latentry.components.distributions import Prior
from latentry.components.layers import Classes, LatentWidth
from latentry.components.posteriors.codebook import Codebook, EvenCodes
from latentry.components.priors.base import PriorModule

EMBEDDING, LAYERS = 16, 4


class CodesInOrder(EvenCodes):
    """A distribution of each code given those before it in reading order."""

    def __init__(self, book: Codebook, shape: tuple[int, ...], prior: "Autoregressive") -> None:
        super().__init__(book, shape)
        self.prior = prior

    def cost(self, codes: Tensor) -> Tensor:
        prior = self.prior
        logits = prior.head(prior.causal(prior.embedding(codes).movedim(-1, 1)).movedim(1, -1) + prior.place)
        return -logits.float().log_softmax(-1).gather(-1, codes[..., None])[..., 0]

    def generate(self, count: int, generator: torch.Generator) -> Tensor:
        prior, uniform = self.prior, torch.rand(count, *self.event_shape[1:], generator=generator)
        uniform = uniform.to(prior.place.device)
        codes, embedded = uniform.long(), uniform.new_zeros(count, EMBEDDING, *self.event_shape[1:])
        for row, column, context in prior.causal.in_order(embedded):
            below = prior.head(context + prior.place[row, column]).softmax(-1).cumsum(-1)[:, :-1]
            codes[:, row, column] = (below < uniform[:, row, column, None]).sum(-1)
            embedded[..., row, column] = prior.embedding(codes[:, row, column])
        return self.book.latents(codes)


class Autoregressive(PriorModule):
    needs = ("posterior.quantised",)
    closed_form_kl = second_phase = True

    def __init__(self, latent_shape: tuple[int, ...], classes: Classes = 16, latent_width: LatentWidth = 128) -> None:
        super().__init__()
        require_few("model.prior autoregressive samples codes", latent_shape[1:])
        self.latent_shape, width = latent_shape, latent_width
        self.embedding, self.causal = nn.Embedding(classes, EMBEDDING), Causal(EMBEDDING, width, LAYERS)
        self.place = nn.Parameter(torch.zeros(*latent_shape[1:], width))
        self.head = nn.Sequential(nn.SiLU(), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, classes))

    def forward(self, posterior: Codebook) -> Prior:
        return CodesInOrder(posterior, self.latent_shape, self)
