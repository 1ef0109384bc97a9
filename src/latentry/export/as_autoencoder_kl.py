"""Build the AutoencoderKL that computes what a `SmallAutoencoder` does.

An AutoencoderKL has a group norm and a SiLU in every block and at both ends. Spare channels undo those that the small
network lacks:

- One channel holds minus the sum of the others, so a norm finds a mean of 0.
- Two large constant channels set a norm's standard deviation, which the norm's weight cancels.
- Before an end, each value is carried with its negative, since silu(x) - silu(-x) gives x back.
- The blocks that the small network lacks add 0.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

from latentry.components.base import zeroed
from latentry.components.distributions import seeded
from latentry.components.networks.autoencoder_files import diffusers_settings
from latentry.components.networks.autoencoder_small import Block, SmallAutoencoder
from latentry.components.optional import library

CONSTANT = 1024.0  # far above any activation, and not so far that a norm's float32 sums lose them
SPARE = 3  # channels, at the end of every map


@torch.no_grad()
def as_autoencoder_kl(small: SmallAutoencoder, sample_size: int) -> Any:
    encoder: Any = small.encoder
    decoder: Any = small.decoder
    # diffusers' downsamplers keep the width, so a level needs room for the next one's values.
    widths = [*small.widths[1:], small.widths[-1] + 2 * encoder[-1].out_channels]
    ends = encoder[0].in_channels, decoder[-1].out_channels, decoder[0].in_channels
    settings = diffusers_settings(*ends, [width + SPARE for width in widths], small.blocks, sample_size)
    with seeded(0):
        full = library("diffusers").AutoencoderKL(**settings, norm_num_groups=1, mid_block_add_attention=False)
    for conv in (module for module in full.modules() if isinstance(module, nn.Conv2d)):
        zeroed(conv)
    for norm in (module for module in full.modules() if isinstance(module, nn.GroupNorm)):
        norm.weight.fill_(CONSTANT * math.sqrt(2 / norm.num_channels))[-SPARE:] = 0
    for conv in (full.quant_conv, full.post_quant_conv):
        nn.init.dirac_(conv.weight)
    _copy_levels(encoder, full.encoder.conv_in, full.encoder.down_blocks, 0)
    _end_encoder(encoder[-1], full.encoder)
    _copy_levels(decoder, full.decoder.conv_in, full.decoder.up_blocks, small.widths[0])
    _read_pairs(full.decoder.conv_out, decoder[-1].weight, decoder[-1].bias)
    return full.eval()


def _copy_levels(small: Any, conv_in: Any, full_levels: Any, paired_width: int) -> None:
    """Copy all of a half but its last convolution. The level of `paired_width` also carries its negatives."""
    first, *levels, _ = small
    _write(conv_in, first.weight, first.bias, CONSTANT)
    for level, full_level in zip(levels, full_levels, strict=True):
        blocks: list[Any] = [layer for layer in level if isinstance(layer, Block)]
        width = blocks[0].conv1.in_channels
        paired = width == paired_width
        if (shortcut := full_level.resnets[0].conv_shortcut) is not None:
            _write(shortcut, _identity(width, 1), torch.zeros(width), CONSTANT, paired)
        for block, resnet in zip(blocks, full_level.resnets, strict=False):
            _write(resnet.conv1, block.conv1.weight, block.conv1.bias, CONSTANT)
            _write(resnet.conv2, block.conv2.weight, block.conv2.bias, 0, paired)
        if level is not levels[-1]:
            # The constants leave, or the smallest step of fine-tuning would swamp the resampler's output.
            full_level.resnets[-1].conv2.bias[-2:] = torch.tensor([-CONSTANT, CONSTANT])
            (resampler,) = getattr(full_level, "downsamplers", None) or full_level.upsamplers
            _write(resampler.conv, level[-1].conv.weight, level[-1].conv.bias, CONSTANT)


def _end_encoder(last: Any, full: Any) -> None:
    """Compute the last convolution in the two middle blocks, one from silu(x) and the other from -silu(-x).

    They add their results to spare channels. Carrying every negative instead would double the widest level.
    """
    count, start = last.out_channels, full.conv_out.in_channels - SPARE - 2 * last.out_channels
    identity = _identity(count, 3)
    for sign, resnet in zip((1, -1), full.mid_block.resnets, strict=True):
        resnet.norm1.weight.mul_(sign)
        _write(resnet.conv1, sign * last.weight, torch.zeros(count), CONSTANT, paired=True)
        difference = torch.cat([identity, -identity], 1)
        resnet.conv2.weight[start:-SPARE, : 2 * count] = torch.cat([difference, -difference])
    _read_pairs(full.conv_out, identity, last.bias, start)


def _write(conv: Any, weight: Tensor, bias: Tensor, constant: float, paired: bool = False) -> None:
    """Make `conv` read and write its first channels, and fill the spare ones."""
    if paired:
        weight, bias = torch.cat([weight, -weight]), torch.cat([bias, -bias])
    conv.weight[: len(weight), : weight.shape[1]], conv.bias[: len(bias)] = weight, bias
    conv.weight[-SPARE] = -conv.weight.sum(0)
    conv.bias[-SPARE:] = torch.tensor([-float(bias.sum()), constant, -constant])


def _read_pairs(conv: Any, weight: Tensor, bias: Tensor, start: int = 0) -> None:
    conv.weight[:, start : start + 2 * weight.shape[1]] = torch.cat([weight, -weight], 1)
    conv.bias.copy_(bias)


def _identity(channels: int, side: int) -> Tensor:
    return nn.init.dirac_(torch.empty(channels, channels, side, side))
