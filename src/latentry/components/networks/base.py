"""A network is an encoder and a decoder.

`encode` takes images (batch, *image_shape) in [0, 1] to (batch, encoder_outputs), and `decode` takes latents
(batch, decoder_inputs) to (batch, *output_shape). In a network that declares `spatial`, the encoder's output and the
latents have rows and columns as well.

With `model.conditional`, the class's embedding is the last of the `decoder_inputs`. A network that declares
`takes_embedding` is instead given it, (batch, embedding_size), as a second argument of `encode` and `decode`.
"""

from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn

from latentry.components.base import Component, zeroed
from latentry.components.layers import Residual
from latentry.components.modulation import Modulation, modulated

Width = Annotated[int, Field(ge=2, le=4096)]
Blocks = Annotated[int, Field(ge=1, le=64)]


class Pretrained(NamedTuple):
    latent_size: int
    settings: dict[str, Any]
    weights: dict[str, Tensor]


class Network(Component):
    context = (
        "image_shape",
        "encoder_outputs",
        "decoder_inputs",
        "output_shape",
        "training_shape",
        "likelihood",
        "settings",
        "embedding_size",
    )

    encode: Callable[..., Tensor]
    decode: Callable[..., Tensor]

    spatial = False
    any_size = False  # with `spatial`: it takes any multiple of its downsampling, and its decoder gives that size back
    takes_skips = False
    takes_pretrained = False
    takes_embedding = False
    takes_classes = True  # if not, `model.conditional` is for the denoiser alone
    patchwise = False  # with `observe` and `by_pixel`: it models features of patches, and so draws no images
    observes = ""  # what those features are, for the protocol
    own_posterior: type[Component] | None = None  # for a network that is its own posterior's top-down path
    default_likelihood = "logistic"  # what `model.likelihood: auto` means for 256 levels
    settings: dict[str, Any] | None = None  # what a saved model needs to build it, where its options don't say

    @classmethod
    def has(cls, fact: str) -> bool:
        on_a_map = cls.spatial or cls.own_posterior is not None
        return {"vector": not on_a_map, "takes_crops": on_a_map}.get(fact, super().has(fact))

    @property
    def last_layer(self) -> Tensor | None:
        """Return the weight of the decoder's last layer, at which an adversarial term is balanced against the rest."""
        return None

    def positions_for(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Return the rows and columns of the latent of an image or a crop of this shape."""
        if not self.spatial:
            return tuple(shape[1:]) if self.own_posterior else ()
        training, weight = self.training, next(self.parameters())
        positions = self.eval().encode(weight.new_zeros(1, *shape)).shape[2:]
        self.train(training)
        return tuple(positions)

    def observe(self, x: Tensor) -> Tensor:
        """Return what `encode` takes and the likelihood scores, for images `x`."""
        return x

    def by_pixel(self, values: Tensor, size: tuple[int, ...]) -> Tensor:
        """Spread values (N, rows, columns) over the pixels of images of this size. It is called with `patchwise`."""
        raise NotImplementedError

    def measure(self, x: Tensor) -> None:
        """Take any statistics that the network needs from some training images `x`."""

    def start_from(self, output: Tensor) -> None:
        """Make the untrained decoder give about `output`, where the network allows it."""

    def add_skips(self, latents: int, slices: list[slice]) -> None:
        """Let `slices` of the latent into the decoder again, in turn. It is called with `takes_skips` alone."""

    def add_embedding(self, size: int) -> None:
        """Make the layers that `takes_embedding` needs, unless the constructor has."""

    @classmethod
    def read_pretrained(cls, name: str) -> Pretrained:
        """Read a pretrained network. Like `freeze_encoder`, it is called with `takes_pretrained` alone."""
        raise NotImplementedError

    def freeze_encoder(self) -> None:
        raise NotImplementedError


class SequentialNetwork(Network):
    """An encoder and a decoder around one vector of latents."""

    takes_skips = takes_embedding = True

    def __init__(self, encoder: nn.Sequential, decoder: nn.Sequential) -> None:
        super().__init__()
        self.encoder, self.decoder, self.skips = encoder, decoder, nn.ModuleDict()
        self.slices: dict[str, slice] = {}

    @torch.no_grad()
    def add_skips(self, latents: int, slices: list[slice]) -> None:
        """Let the latent into the decoder again before each later block or activation (Dieng et al. 2019).

        `slices` of the latent take turns, from the first such layer to the last.
        """
        hidden, widths = torch.zeros(1, latents), {}
        for number, layer in enumerate(self.decoder.eval()):
            if number > 1 and isinstance(layer, Residual | nn.ReLU | nn.SiLU):
                widths[str(number)] = hidden.shape[1]
            hidden = layer(hidden)
        self.decoder.train()
        for turn, (name, width) in enumerate(widths.items(), 1):
            self.slices[name] = own = slices[(turn * len(slices) - 1) // len(widths)]
            self.skips[name] = zeroed(nn.Linear(len(range(latents)[own]), width, bias=False))

    def add_embedding(self, size: int) -> None:
        self.encoder_modulation, self.decoder_modulation = (Modulation(x, size) for x in (self.encoder, self.decoder))

    def encode(self, x: Tensor, embedding: Tensor | None = None) -> Tensor:
        if embedding is None:
            return self.encoder(x)
        changes = self.encoder_modulation(embedding)
        for name, layer in self.encoder.named_children():
            x = layer(modulated(x, changes.get(name)))
        return x

    def decode(self, z: Tensor, embedding: Tensor | None = None) -> Tensor:
        if not self.slices and embedding is None:
            return self.decoder(z)
        hidden, changes = z, {} if embedding is None else self.decoder_modulation(embedding)
        for name, layer in self.decoder.named_children():
            if name in self.skips:
                extra = self.skips[name](z[:, self.slices[name]].contiguous())
                hidden = hidden + extra.view(z.shape[0], -1, *[1] * (hidden.dim() - 2))
            hidden = layer(modulated(hidden, changes.get(name)))
        return hidden
