"""The ladder is a spatial top-down hierarchy, as in VDVAE (Child 2021) and NVAE (Vahdat and Kautz 2020).

Each level is a map half as large a side as the one below, and holds a few groups of latents. A group's prior is
Gaussian given the groups above, and it has two kinds of channel:

- **Band channels** have a direct linear path from and to the pixels. Each stands for one coefficient of the image's
  Haar pyramid, in luma and chroma. Its posterior is the prior times a Gaussian about that coefficient, of a learned
  width (the precision-weighted posterior of Sønderby et al. 2016). The inverse pyramid of these latents is the
  decoder's first guess at the image, so no network has to learn to copy pixels.
- **Free channels** mean whatever training makes of them, and have residual posteriors.

An image's latent is one flat vector u of all groups, top first, each as (z - m) / s under its own prior. So the prior
of u is standard normal, and a temperature is a factor on u.
"""

import math
from collections.abc import Sequence
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from latentry.components.likelihoods.base import Likelihood
from latentry.components.networks.base import Blocks, Network
from latentry.components.networks.ladder_levels import (
    Group,
    Level,
    Seen,
    conv,
    head,
    log_size,
    residual_blocks,
    slopes,
)
from latentry.components.posteriors.top_down import Descent, Features, GroupShape, TopDownPosterior
from latentry.config.schema import Shape

Sides = tuple[int, ...]

LARGEST_TOP = 3  # positions along the longer side of the top map
# A crop's top map needs 3 or more. In a 2 x 2 map a kernel never sees all 9 positions, as it will in the whole image.
LARGEST_CROPPED_TOP = 4
SPAN = 4.0  # the networks see pixels in [-2, 2]
CENTRE_PACE = 0.1  # how far one unit of the last layer moves a pixel from the first guess
CHROMA_PACE = 1 / 6  # and how much less far it moves the pixel's chroma, which is known to within a level
CLASS_GAIN = 0.3
FIRST_ERROR = 0.015  # the untrained ladder's, on pixels in [0, 1]


def _haar(channels: int) -> Tensor:
    """Return an orthonormal basis of 2 x 2 patches, with rows (band, colour) and columns (channel, pixel)."""
    bands = torch.tensor([[1.0, 1, 1, 1], [1, -1, 1, -1], [1, 1, -1, -1], [1, -1, -1, 1]]) / 2
    colours = torch.tensor([[1.0, 1, 1], [1, 0, -1], [1, -2, 1]])
    if channels != 3:  # the cosine basis, of which those rows are a case
        colours = torch.cos(torch.pi / channels * torch.outer(torch.arange(channels), torch.arange(channels) + 0.5))
    return torch.einsum("bp,kc->bkcp", bands, F.normalize(colours, dim=1)).reshape(4 * channels, -1)


class Ladder(Network):
    """A ladder is encoder, hierarchy and decoder in one. It is convolutional, so it takes crops of any size.

    `latent_size` is the number of free channels at the top. Lower groups have a half, a quarter or an eighth as many.
    """

    own_posterior = TopDownPosterior
    takes_embedding = True
    default_likelihood = "coupled-logistic"
    results_version = 2  # raise it when training gives other weights, so that DVC trains again

    levels: Any  # a ModuleList of Level, finest first

    def __init__(
        self,
        image_shape: Shape,
        training_shape: Shape,
        likelihood: Likelihood,
        settings: dict[str, Any] | None,
        latent_size: Annotated[int, Field(le=512)],
        width: Annotated[int, Field(ge=2, le=512)] = 32,
        blocks: Blocks = 2,
        embedding_size: int = 0,
    ) -> None:
        super().__init__()
        top = LARGEST_TOP if tuple(training_shape) == tuple(image_shape) else LARGEST_CROPPED_TOP
        halvings = math.ceil(math.log2(max(training_shape[1:]) / top))
        self.settings = settings or {"levels": max(2, halvings), "limited": True}
        limited = self.settings.get("limited", False)  # format 3 had no limit on its priors' scales
        self.channels, self.sides = image_shape[0], image_shape[1:]
        channels, levels, free = self.channels, self.settings["levels"], max(1, latent_size // 8)
        self.levels = nn.ModuleList(
            Level(n, n == levels - 1, channels, free, width, blocks, limited) for n in range(levels)
        )
        self.start = nn.Parameter(torch.zeros(width))
        # Above the pyramid: one position for the whole image, tied to its mean colour, then the top map's own means.
        self.whole = Group(levels - 1, range(1), channels, 0, latent_size, width, 0, limited)
        self.means = Group(levels - 1, range(1), channels, channels, 4 * free, width, blocks, limited)
        self.summary = conv(width, width, 1)
        # A class adds to the state at the top, and again at each level.
        self.by_class = conv(embedding_size, (levels + 1) * width, 1, CLASS_GAIN) if embedding_size else None
        likelihood.start_at(FIRST_ERROR)
        black, white = (_output_for(likelihood, torch.full((channels, 1, 1), level)) for level in (0.0, 1.0))
        self.last, self.head = residual_blocks(width, blocks), head(width, 4 * len(black), 1)
        gains = (white - black).view(-1, channels)
        to_output = torch.cat([_pace(gains[:, 0], channels), gains.diag_embed().flatten(0, 1)], 1)
        self.haar, self.offset = nn.Buffer(_haar(channels), persistent=False), nn.Buffer(black, persistent=False)
        self.to_output = nn.Buffer(to_output, persistent=False)  # from the last layer and the first guess

    def groups(self, sides: Sides) -> list[GroupShape]:
        """List the groups' shapes in the order of u, in which each lies as (channels, rows, columns)."""
        top = len(self.levels) - 1
        above = [GroupShape(top + 2, self.whole.channels, 1, 1)]
        above.append(GroupShape(top + 1, self.means.channels, *_positions(sides, top)))
        return above + [
            GroupShape(number, group.channels, *_positions(sides, number))
            for number, level in reversed(list(enumerate(self.levels)))
            for group in level.groups
        ]

    def encode(self, x: Tensor, embedding: Tensor | None = None) -> Features:  # type: ignore[override]
        """Run the bottom-up pass over images (N, C, H, W) in [0, 1]."""
        pyramid = self._pyramid(x)
        finest = pyramid[0] / 2
        # Pure black and white are far likelier than the levels beside them, and too like them for a layer to tell.
        ends = (x >= 1).float() - (x <= 0).float()
        ends = F.pixel_unshuffle(F.pad(ends, (0, x.shape[3] % 2, 0, x.shape[2] % 2)), 2)
        hidden, maps = torch.cat([finest, (finest.square() + 1e-4).log() / 4 + 1.3, ends], 1), []
        for level in self.levels:
            hidden = level.encoder(level.down(hidden))
            maps.append(hidden)
        return Features(maps, pyramid, (x.shape[2], x.shape[3]), embedding)

    def measure(self, x: Tensor) -> None:
        pyramid = self._pyramid(x)
        for level, coefficients in zip(self.levels, pyramid, strict=True):
            for group in level.groups:
                group.measure(coefficients)
        for group in (self.whole, self.means):
            group.measure(pyramid[-1])

    def _pyramid(self, x: Tensor) -> list[Tensor]:
        """Return the images' Haar coefficients at each level, finest first."""
        image, pyramid = (x - 0.5) * SPAN, []
        for _ in self.levels:
            image = F.pad(image, (0, image.shape[3] % 2, 0, image.shape[2] % 2), "replicate")
            pyramid.append(_transform(self.haar, F.pixel_unshuffle(image, 2)))
            image = F.avg_pool2d(image, 2)
        return pyramid

    def decode(self, u: Tensor, embedding: Tensor | None = None) -> Tensor:
        return self.descend(u, None, embedding=embedding).output

    def descend(
        self, given: Tensor, features: Features | None, is_noise: bool = False, embedding: Tensor | None = None
    ) -> Descent:
        """Run the top-down pass on u, or on the noise that samples it, (..., N, size).

        Without `features`, the posterior is left out.
        """
        sides = self.sides if features is None else features.sides
        batch, count = given.shape[:-1], math.prod(given.shape[:-1])
        shapes = self.groups(sides)
        flat = given.reshape(count, -1).split([shape.size for shape in shapes], 1)
        chunks = (chunk.unflatten(1, shape[1:]) for chunk, shape in zip(flat, shapes, strict=True))
        seen: list[Seen | None] = [None] * (len(self.levels) + 1)
        if features is not None:
            top, embedding = features.maps[-1], features.embedding
            whole = self.summary(top.mean((2, 3), keepdim=True)), features.coefficients[-1].mean((2, 3), keepdim=True)
            pairs = [*zip(features.maps, features.coefficients, strict=True), whole]
            seen = [(_repeat(hidden, count), _repeat(coefficients, count)) for hidden, coefficients in pairs]

        state = self.start[:, None, None].expand(count, -1, 1, 1)
        shifts = None
        if self.by_class is not None and embedding is not None:
            shifts = self.by_class(embedding.expand(*batch, -1).reshape(count, -1, 1, 1)).chunk(len(seen), 1)
            state = state + shifts[-1]
        steps = [self.whole(state, state[:, :0], next(chunks), seen[-1], is_noise)]
        state, colour = (x.expand(-1, -1, *shapes[1][2:]) for x in steps[0][:2])
        steps.append(self.means(state, colour / self.whole.typical, next(chunks), seen[-2], is_noise))
        to_means = 4 * self.haar[: self.channels, ::4]  # from a patch's mean colour to its first coefficients
        state, image = steps[1].state, _transform(to_means.T / 4, steps[1].coefficients)
        for number, level in reversed(list(enumerate(self.levels))):
            rows, columns = _positions(sides, number)
            image = image[..., :rows, :columns]
            known = _transform(to_means, image)
            context = slopes(known / level.typical)
            if level.up is not None:
                state = F.pixel_shuffle(level.up(state), 2)[..., :rows, :columns]
            state = state + level.lift(torch.cat([image, context, log_size(4 * context)], 1))
            if shifts is not None:
                state = state + shifts[number]
            for group in level.groups:
                step = group(state, context, next(chunks), seen[number], is_noise)
                state, known = step.state, torch.cat([known, step.coefficients], 1)
                context = torch.cat([context, step.coefficients / group.typical], 1)
                steps.append(step)
            image = _as_pixels(_transform(self.haar.T, known))

        correction, guess = _as_pixels(self.head(self.last(state)).float()), image / SPAN + 0.5
        output = self.offset + _transform(self.to_output, torch.cat([correction, guess], 1))
        output = output[..., : sides[0], : sides[1]]
        _, _, *units = zip(*steps, strict=True)
        u, mean, log_scale = (_join(maps).view(given.shape) for maps in units)
        return Descent(u, mean, log_scale, output.reshape(*batch, *output.shape[1:]))


def _output_for(likelihood: Likelihood, image: Tensor) -> Tensor:
    """Return the likelihood's parameters whose mean is `image`. By default, that is the image and then zeros."""
    output = likelihood.output_for(image)
    return (
        F.pad(image, (0, 0, 0, 0, 0, len(image) * (likelihood.parameters_per_value - 1)))
        if output is None
        else output.detach()
    )


def _pace(gains: Tensor, channels: int) -> Tensor:
    """Build the matrix from the last layer to the output. It slows the image's values, and their chroma most."""
    same = torch.eye(channels)
    slowed = CENTRE_PACE * torch.lerp(torch.full_like(same, 1 / channels), same, CHROMA_PACE)
    return torch.block_diag(*(gain.abs() * slowed if gain else same for gain in gains))


def _positions(sides: Sides, level: int) -> Sides:
    return math.ceil(sides[0] / (2 << level)), math.ceil(sides[1] / (2 << level))


def _transform(matrix: Tensor, x: Tensor) -> Tensor:
    """Multiply the channels at each position by `matrix`. Half precision would lose a pixel's last bits."""
    if not x.is_cpu:  # so would TF32, and for one channel CUDA's `bmm` compiles a kernel, which needs a C compiler
        return (matrix.float()[:, :, None, None] * x.float()[:, None]).sum(2)
    with torch.autocast("cpu", enabled=False):
        return matrix.float().expand(x.shape[0], -1, -1).bmm(x.float().flatten(2)).unflatten(2, x.shape[2:])


def _as_pixels(patches: Tensor) -> Tensor:
    """Unfold 2 x 2 patches into pixels, as `pixel_shuffle` does but three times as fast."""
    count, _, rows, columns = patches.shape
    return patches.unflatten(1, (-1, 2, 2)).permute(0, 1, 4, 2, 5, 3).reshape(count, -1, 2 * rows, 2 * columns)


def _repeat(x: Tensor, count: int) -> Tensor:
    return x if x.shape[0] == count else torch.cat([x] * (count // x.shape[0]))


def _join(maps: Sequence[Tensor]) -> Tensor:
    return torch.cat([x.flatten(1) for x in maps], 1)
