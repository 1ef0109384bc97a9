"""The AutoencoderKL that computes what a `SmallAutoencoder` does.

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

from latentry.components.distributions import seeded
from latentry.components.networks.autoencoder_kl import diffusers_settings
from latentry.components.networks.autoencoder_small import SmallAutoencoder
from latentry.components.optional import library

CONSTANT = 1024.0  # exact in float16 and bfloat16


@torch.no_grad()
def as_autoencoder_kl(small: SmallAutoencoder, sample_size: int) -> Any:
    encoder, decoder = ([getattr(layer, "conv", layer) for layer in half] for half in (small.encoder, small.decoder))
    levels, widths = len(small.widths), [8 * math.ceil((2 * width + 2) / 8) for width in small.widths]
    ends = encoder[0].in_channels, decoder[-1].out_channels, decoder[0].in_channels
    settings = diffusers_settings(*ends, widths, small.blocks, sample_size)
    with seeded(0):
        full = library("diffusers").AutoencoderKL(**settings, norm_num_groups=1, mid_block_add_attention=False)
    for conv in (full.quant_conv, full.post_quant_conv):
        nn.init.dirac_(conv.weight)
        conv.bias.zero_()

    down, up = full.encoder.down_blocks, full.decoder.up_blocks
    carried = [*zip(down, small.widths, strict=True), *zip(up, small.widths[::-1], strict=True)]
    for level, width in carried:
        for resnet in level.resnets:
            _skip(resnet, width)

    _copy(encoder[0], full.encoder.conv_in)
    for conv, level in zip(encoder[1:levels], down[:-1], strict=True):
        _copy(conv, level.downsamplers[0].conv)
    _add_constants(down[-1].resnets[0].conv2)
    for block, resnet in zip(encoder[levels:-1], [*down[-1].resnets[1:], *full.encoder.mid_block.resnets], strict=True):
        _copy_block(block, resnet)
    _copy_end(encoder[-1], full.encoder)

    _copy(decoder[0], full.decoder.conv_in)
    _add_constants(full.decoder.conv_in)
    for block, resnet in zip(decoder[1:-levels], [*full.decoder.mid_block.resnets, *up[0].resnets], strict=True):
        _copy_block(block, resnet)
    _add_constants(up[0].resnets[-1].conv2, -1)
    for conv, level in zip(decoder[-levels:-1], up[:-1], strict=True):
        _copy(conv, level.upsamplers[0].conv)
    _add_constants(up[-1].resnets[-1].conv2)
    _copy_end(decoder[-1], full.decoder)
    return full.eval()


def _write(target: Any, weight: Tensor, bias: Tensor) -> None:
    """`target` reads the first channels and writes the first, and after them their negatives if it has room."""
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


def _skip(resnet: Any, width: int) -> None:
    resnet.conv2.weight.zero_()
    resnet.conv2.bias.zero_()
    if resnet.conv_shortcut is not None:
        _write(resnet.conv_shortcut, torch.eye(width)[..., None, None], torch.zeros(width))


def _copy_block(block: Any, resnet: Any) -> None:
    _copy(block.conv1, resnet.conv1)
    _add_constants(resnet.conv1)
    _copy(block.conv2, resnet.conv2)
    _pass_through(resnet.norm1)
    _pass_through(resnet.norm2)


def _copy_end(conv: Any, half: Any) -> None:
    _pass_through(half.conv_norm_out)
    half.conv_out.weight.zero_()[:, : 2 * conv.in_channels] = torch.cat([conv.weight, -conv.weight], 1)
    half.conv_out.bias.copy_(conv.bias)
