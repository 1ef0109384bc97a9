"""Run a convolutional encoder or decoder on images of any size, in tiles where they are large.

Neighbouring tiles overlap. Each tile's margin is thrown away, so a network that sees no further than that gives just
what it would give on the whole image. Between the margins one tile fades into the next, which hides what is left: a
longer reach, or the statistics of a group norm or of attention, which are each tile's own.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from latentry.components.networks.base import Network
from latentry.config.schema import Shape
from latentry.errors import UserError

TILE, MARGIN, FADE = 512, 48, 32  # in pixels, and more for a network that makes a side over 8 times smaller

PROBE = 192  # a side that any usual downsampling divides

Size = Sequence[int]  # (H, W)


@dataclass
class Tiling:
    factor: int  # pixels along a side, for each latent position
    least_tile: int = 0  # in pixels
    watch: Callable[[list[Any]], Iterable[Any]] = iter  # for a progress bar over the tiles

    @classmethod
    def of(cls, network: Network, shape: Shape) -> "Tiling":
        if network.any_size and not network.spatial:
            raise UserError("A network that declares any_size has latents on a map. Declare `spatial = True` too.")
        with torch.no_grad():
            positions = network.positions_for((shape[0], PROBE, PROBE))[0] if network.any_size else PROBE
        return cls(round(PROBE / positions), max(shape[1:]))

    def positions(self, size: Size) -> tuple[int, ...]:
        return tuple(math.ceil(side / self.factor) for side in size)

    def encode(self, encoder: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """Encode images, whose last row and column are repeated up to a multiple of the factor."""

        def padded(tile: Tensor) -> Tensor:
            return encoder(F.pad(tile, (0, -tile.shape[3] % self.factor, 0, -tile.shape[2] % self.factor), "replicate"))

        return self._join(padded, x, self.factor, 1)

    def decode(self, decoder: Callable[[Tensor], Tensor], z: Tensor, size: Size | None) -> Tensor:
        """Decode latents to `size`, that of the images that they were encoded from. Without it, any padding stays."""
        if size is not None and self.positions(size) != z.shape[2:]:
            rows, columns = z.shape[2:]
            raise ValueError(f"Latents of {rows} x {columns} are not those of images whose size is {tuple(size)}.")
        height, width = size or (None, None)
        return self._join(decoder, z, 1, self.factor)[..., :height, :width]

    def _join(self, function: Callable[[Tensor], Tensor], whole: Tensor, before: int, after: int) -> Tensor:
        """Apply `function` by tiles and blend the results.

        A latent position is `before` values wide in its input, and `after` in its output.
        """
        positions = [math.ceil(side / before) for side in whole.shape[2:]]
        tiles, joined = list(product(*(self._spans(count, after) for count in positions))), None
        for (top, down), (left, across) in self.watch(tiles):
            rows, columns = len(down) // after, len(across) // after
            tile = whole[..., top * before : (top + rows) * before, left * before : (left + columns) * before]
            # For gradients, a tile is run again, so that memory holds one tile's activations at a time.
            again = torch.is_grad_enabled() and len(tiles) > 1
            result = checkpoint(function, tile, use_reentrant=False) if again else function(tile)
            if result.shape[2:] != (len(down), len(across)):
                raise UserError(
                    f"The network declares any_size, but for an input of {tuple(tile.shape[2:])} it gives "
                    f"{tuple(result.shape[2:])}, not {len(down), len(across)}. Fix it, or remove that declaration."
                )
            if len(tiles) == 1:
                return result
            if joined is None:
                joined = result.new_zeros(*result.shape[:2], *(count * after for count in positions))
            place = (..., slice(top * after, (top + rows) * after), slice(left * after, (left + columns) * after))
            joined[place] += result * down.outer(across).to(result)
        assert joined is not None
        return joined

    def _spans(self, positions: int, scale: int) -> Iterator[tuple[int, Tensor]]:
        """Yield each tile's first position along one side, and its weights, `scale` to a position.

        The weights add up to 1.
        """
        margin, fade, tile = (math.ceil(pixels / min(self.factor, 8)) for pixels in (MARGIN, FADE, TILE))
        overlap, tile = 2 * margin + fade, max(tile, math.ceil(self.least_tile / self.factor))
        count = max(math.ceil((positions - overlap) / (tile - overlap)), 1)
        rising = (((torch.arange(overlap * scale) + 0.5) / scale - margin) / fade).clamp(0, 1)
        for number in range(count):
            start, following = ((positions - overlap) * n // count for n in (number, number + 1))
            weights = torch.ones((following + overlap - start) * scale)
            if number:
                weights[: len(rising)] *= rising
            if number < count - 1:
                weights[-len(rising) :] *= 1 - rising
            yield start, weights
