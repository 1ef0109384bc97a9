"""How a conditional VAE's network learns of the class (Sohn et al. 2015), whichever network it is."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from latentry.components.base import zeroed
from latentry.components.networks.base import Network
from latentry.models.classes import Classes

EMBEDDING_SIZE = 16


class Conditioning(nn.Module):
    """A learned embedding for each class. It joins the latent at every position, and shifts the encoder's output.

    A network that declares `takes_embedding` is handed it instead, and `encoder_outputs` is then None.
    """

    def __init__(self, classes: Classes, encoder_outputs: int | None) -> None:
        super().__init__()
        self.classes, self.embedding = classes, nn.Embedding(len(classes), EMBEDDING_SIZE)
        self.shift = None if encoder_outputs is None else zeroed(nn.Linear(EMBEDDING_SIZE, encoder_outputs, bias=False))

    def encode(self, network: Network, x: Tensor, labels: Tensor | None) -> Any:
        embedding = self._embed(labels)
        if self.shift is None:
            return network.encode(x, embedding)
        encoded = network.encode(x)
        return encoded + _at_positions(self.shift(embedding), encoded) if isinstance(encoded, Tensor) else encoded

    def decode(self, network: Network, z: Tensor, labels: Tensor | None) -> Tensor:
        embedding = self._embed(labels)
        if self.shift is None:
            return network.decode(z, embedding)
        return network.decode(torch.cat([z, _at_positions(embedding, z)], 1))

    def inherited(self, weights: Mapping[str, Tensor], parents: Classes) -> dict[str, Tensor]:
        """Return a parent VAE's `weights`, with its embeddings matched by name. A new class keeps its fresh one."""
        table, key = self.embedding.weight.detach().clone(), "conditioning.embedding.weight"
        theirs = dict(zip(parents.names, weights[key], strict=True))
        for place, name in enumerate(self.classes.names):
            table[place] = theirs.get(name, table[place])
        return {**weights, key: table}

    def _embed(self, labels: Tensor | None) -> Tensor:
        return self.embedding(self.classes.numbers(None, 0) if labels is None else labels)  # None is refused


def _at_positions(values: Tensor, like: Tensor) -> Tensor:
    """Repeat `values` (batch, channels) over the rows and columns that `like` has, if any."""
    return values[(..., *[None] * (like.dim() - 2))].expand(-1, -1, *like.shape[2:])
