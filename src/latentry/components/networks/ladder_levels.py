"""The ladder is built from these levels and groups of latents. ladder.py says how they fit together."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from latentry.components.convolution import Convolution
from latentry.components.layers import bounded

Seen = tuple[Tensor, Tensor]  # an image's features and true coefficients at one level

LARGEST_COEFFICIENT = 6.0  # an image's are within 4 sqrt(3), and nearly always far less
LOG_SCALES = (-10.0, 2.0)
# A prior's centre and scale grow with the state, and its sample feeds the state, so one rare value can grow from group
# to group into static. Outside training, both are therefore limited by what the training images have in that band. In
# training, a value past its limit would get no gradient, and stay there.
LIMIT_BY_TYPICAL = 6.0  # a scale's limit before the images are measured, and after that unless they need another
LEAST_BY_RMS, MOST_BY_RMS = 2.0, 4.0  # times the coefficients' root mean square
MOST_BY_LARGEST = 0.25  # times the largest coefficient, which leaves room for the rare edges of sparse images

# Before training, at the finest level: a coefficient's scale and the posterior's width, for luma and two chromas.
SCALES, WIDTHS = (0.3, 0.05, 0.05), (0.08, 0.025, 0.025)
BAND_SCALES = (4.0, 1.0, 1.0, 0.4)  # the mean of a 2 x 2 patch, then its differences across, down and diagonally


def conv(
    inputs: int, outputs: int, kernel: int, gain: float = 1.0, stride: int = 1, by_channel: bool = False
) -> nn.Conv2d:
    layer = Convolution(inputs, outputs, kernel, stride, by_channel)
    nn.init.normal_(layer.weight, std=gain / math.sqrt(inputs * kernel**2))
    _bias(layer).zero_()
    return layer


def head(inputs: int, outputs: int, kernel: int) -> nn.Conv2d:
    """Make a convolution that starts at zero, for a distribution's parameters. Those are precise only in float32."""
    return conv(inputs, outputs, kernel, 0.0, by_channel=True)


def _bias(layer: nn.Conv2d) -> Tensor:
    assert layer.bias is not None
    return layer.bias.data


def _by_colour(values: tuple[float, ...], colours: int) -> list[float]:
    """Give each colour its value. Bands beyond the third take the last."""
    return [values[min(colour, len(values) - 1)] for colour in range(colours)]


def _typical_scales(level: int, bands: range, colours: int) -> Tensor:
    """Return the scales (coefficients, 1, 1) that bring luma and chroma, coarse and fine, to about one size."""
    return (
        1.5**level
        * torch.tensor([BAND_SCALES[b] * s for b in bands for s in _by_colour(SCALES, colours)])[:, None, None]
    )


def slopes(x: Tensor) -> Tensor:
    """Take differences across and down, which beside the brightness are too small for a layer to find soon."""
    return torch.cat([F.pad(x.diff(dim=3), (0, 1)), F.pad(x.diff(dim=2), (0, 0, 0, 1))], 1)


def log_size(x: Tensor) -> Tensor:
    """Return a smooth log of the magnitude, in which the log scales of finer coefficients are nearly linear."""
    return (x * x + 0.02).log() / 2 + 1


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.spatial, self.mix = conv(width, width, 3, 1.4), conv(width, width, 1, 0.3)

    def forward(self, state: Tensor) -> Tensor:
        return state + self.mix(F.silu(self.spatial(state)))


def residual_blocks(width: int, count: int) -> nn.Module:
    return nn.Sequential(*(_Block(width) for _ in range(count)))


class GroupOutput(NamedTuple):
    state: Tensor
    coefficients: Tensor
    u: Tensor
    mean: Tensor
    log_scale: Tensor


class Group(nn.Module):
    """A group holds the coefficients of consecutive `bands` in every colour, and then `free` channels."""

    def __init__(
        self, level: int, bands: range, colours: int, context: int, free: int, width: int, blocks: int, limited: bool
    ) -> None:
        super().__init__()
        self.rows = slice(bands.start * colours, bands.stop * colours)
        tied = len(bands) * colours
        self.kinds, self.channels = [tied, free], tied + free
        self.typical = nn.Buffer(_typical_scales(level, bands, colours), persistent=False)
        self.largest_scale = nn.Buffer(LIMIT_BY_TYPICAL * self.typical) if limited else None
        self.largest_centre = nn.Buffer(torch.full_like(self.typical, LARGEST_COEFFICIENT), persistent=limited)

        self.blocks = residual_blocks(width, blocks)
        self.prior = head(width, 2 * self.channels, 1)
        self.predict = head(context, tied, 3) if context else None
        self.compare, self.posterior = conv(width, width, 1), head(width, 2 * self.channels, 1)
        self.lift = conv(3 * tied + free, width, 3, 0.5)

        _bias(self.prior).split(2 * self.kinds)[2].copy_(self.typical.flatten().log())
        *_, log_widths, free_log_scales = _bias(self.posterior).split(2 * self.kinds)
        log_widths.copy_((torch.tensor(_by_colour(WIDTHS, colours) * len(bands)) / 2**level).log())
        free_log_scales.fill_(-0.5)
        nn.init.normal_(self.posterior.weight[tied : self.channels], std=0.3 / math.sqrt(width))

    def measure(self, coefficients: Tensor) -> None:
        """Set the limits on the prior to suit these coefficients of training images."""
        if self.largest_scale is not None:
            own = coefficients[:, self.rows].transpose(0, 1).flatten(1)[..., None]
            rms, largest = own.square().mean(1, keepdim=True).sqrt(), own.abs().amax(1, keepdim=True)
            most = torch.maximum(MOST_BY_RMS * rms, MOST_BY_LARGEST * largest).clamp(min=self.typical / 2)
            self.largest_scale.copy_((LIMIT_BY_TYPICAL * self.typical).clamp(LEAST_BY_RMS * rms, most))
            self.largest_centre.copy_(largest.clamp(min=self.largest_scale))

    def forward(self, state: Tensor, context: Tensor, given: Tensor, seen: Seen | None, is_noise: bool) -> GroupOutput:
        """Take one step down the ladder. `context` has the coarser image's slopes and this level's bands so far."""
        state = self.blocks(state)
        centre, free_centre, log_prior_scale, free_prior_scale = self.prior(state).float().split(2 * self.kinds, 1)
        log_prior_scale = bounded(log_prior_scale, *LOG_SCALES)
        if self.largest_scale is not None and not self.training:
            log_prior_scale = log_prior_scale.clamp(max=self.largest_scale.log())
        prior_scale = log_prior_scale.exp()
        centre = centre * prior_scale  # so that a smooth region is not shaken as hard as an edge
        if self.predict is not None:
            centre = torch.addcmul(centre, self.typical, self.predict(context).float())
        if self.largest_scale is not None and not self.training:
            centre = centre.clamp(-self.largest_centre, self.largest_centre)

        u = given
        if seen is None:
            mean = log_scale = torch.zeros_like(given)
        else:
            features, coefficients = seen
            heads = self.posterior(F.silu(self.compare(state) + features)).float()
            shift, free_mean, log_width, free_log_scale = heads.split(2 * self.kinds, 1)
            variance = (2 * (bounded(log_width, *LOG_SCALES) - log_prior_scale)).sigmoid()  # w^2 / (w^2 + s^2)
            tied_mean = (coefficients[:, self.rows] - centre) / prior_scale * (1 - variance) + shift * variance.sqrt()
            mean = torch.cat([tied_mean, free_mean], 1)
            log_scale = torch.cat([variance.log() / 2, bounded(free_log_scale, *LOG_SCALES)], 1)
            if is_noise:
                u = torch.addcmul(mean, log_scale.exp(), given)

        tied, free = u.split(self.kinds, 1)
        z = bounded(torch.addcmul(centre, prior_scale, tied), -LARGEST_COEFFICIENT, LARGEST_COEFFICIENT)
        relative = z / self.typical
        news = [
            relative / 2,
            log_size(relative),
            4 * (tied / 1.5).sigmoid() - 2,  # the surprise, bounded so that a strange image cannot compound it
            torch.addcmul(free_centre, (4 * free_prior_scale.sigmoid() - 2).exp(), free),
        ]
        return GroupOutput(state + self.lift(torch.cat(news, 1)), z, u, mean, log_scale)


class Level(nn.Module):
    def __init__(self, level: int, top: bool, colours: int, free: int, width: int, blocks: int, limited: bool) -> None:
        super().__init__()
        self.down = conv(width, width, 3, stride=2) if level else conv(12 * colours, width, 3)
        self.encoder = residual_blocks(width, blocks)
        self.up = None if top else conv(width, 4 * width, 1)
        self.lift = conv(5 * colours, width, 3, 0.7)
        self.typical = nn.Buffer(_typical_scales(level, range(1), colours), persistent=False)
        # The two finest levels hold 15 of every 16 coefficients, so there each band is given those before it.
        bands = [range(1, 2), range(2, 3), range(3, 4)] if level < 2 else [range(1, 4)]
        self.groups = nn.ModuleList(
            Group(level, own, colours, (own.start + 1) * colours, free << min(level, 2), width, blocks, limited)
            for own in bands
        )
