"""Build the AutoencoderKL that computes what a `SmallAutoencoder` does.

An AutoencoderKL has a group norm and a SiLU in every block and at both ends. Spare channels undo those that the small
network lacks:

- Each value is carried with its negative, so a norm finds a mean of 0, and silu(x) - silu(-x) gives x back.
- Two large constant channels set a norm's standard deviation, which the norm's weight cancels. Only norms read them.
- The blocks that the small network lacks add 0.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

from latentry.components.base import zeroed
from latentry.components.distributions import seeded
from latentry.components.networks.autoencoder_kl import diffusers_settings
from latentry.components.networks.autoencoder_small import Block, SmallAutoencoder
from latentry.components.optional import library

CONSTANT = 1024.0  # far above any activation, and not so far that a norm's float32 sums lose them


@torch.no_grad()
def as_autoencoder_kl(small: SmallAutoencoder, sample_size: int) -> Any:
    encoder: Any = small.encoder
    decoder: Any = small.decoder
    widths = [8 * math.ceil((2 * width + 2) / 8) for width in small.widths]
    ends = encoder[0].in_channels, decoder[-1].out_channels, decoder[0].in_channels
    settings = diffusers_settings(*ends, widths, small.blocks + 1, sample_size)
    with seeded(0):
        full = library("diffusers").AutoencoderKL(**settings, norm_num_groups=1, mid_block_add_attention=False)
    for conv in (full.quant_conv, full.post_quant_conv):
        nn.init.dirac_(conv.weight)
        conv.bias.zero_()
    _copy_half(encoder, full.encoder, full.encoder.down_blocks)
    _copy_half(decoder, full.decoder, full.decoder.up_blocks)
    return full.eval()


def _copy_half(small: Any, full: Any, full_levels: Any) -> None:
    """Copy an encoder or a decoder. Each level's first block adds the constants, which leave before resampling."""
    first, *levels, last = small
    for resnet in (module for module in full.modules() if hasattr(module, "conv2")):
        zeroed(resnet.conv2)
    _copy(first, full.conv_in)
    for level, full_level in zip(levels, full_levels, strict=True):
        entry, *resnets = full_level.resnets
        blocks = [layer for layer in level if isinstance(layer, Block)]
        if entry.conv_shortcut is not None:
            width = blocks[0].conv1.in_channels
            _write(entry.conv_shortcut, torch.eye(width)[..., None, None], torch.zeros(width))
        _add_constants(entry.conv2)
        for block, resnet in zip(blocks, resnets, strict=False):
            _copy_block(block, resnet)
        if level is not levels[-1]:
            _add_constants(resnets[-1].conv2, -1)
            (resampler,) = getattr(full_level, "downsamplers", None) or full_level.upsamplers
            _copy(level[-1].conv, resampler.conv)
    _pass_through(full.conv_norm_out)
    full.conv_out.weight.zero_()[:, : 2 * last.in_channels] = torch.cat([last.weight, -last.weight], 1)
    full.conv_out.bias.copy_(last.bias)


def _write(target: Any, weight: Tensor, bias: Tensor) -> None:
    """Make `target` read and write its first channels, and after them write their negatives if it has room."""
    if 2 * len(weight) + 2 <= target.out_channels:
        weight, bias = torch.cat([weight, -weight]), torch.cat([bias, -bias])
    target.weight.zero_()[: len(weight), : weight.shape[1]] = weight
    target.bias.zero_()[: len(bias)] = bias


def _copy(conv: Any, target: Any) -> None:
    _write(target, conv.weight, conv.bias)


def _add_constants(target: Any, sign: int = 1) -> None:
    target.bias[-2:] = torch.tensor([CONSTANT, -CONSTANT]) * sign


def _pass_through(norm: Any) -> None:
    norm.weight.fill_(CONSTANT * math.sqrt(2 / norm.num_channels))[-2:] = 0


def _copy_block(block: Any, resnet: Any) -> None:
    _copy(block.conv1, resnet.conv1)
    _add_constants(resnet.conv1)
    _copy(block.conv2, resnet.conv2)
    _pass_through(resnet.norm1)
    _pass_through(resnet.norm2)
