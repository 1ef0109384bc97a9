"""How badly a `patchwise` model rebuilds each patch of an image, which is its measure of a defect."""

import torch
from torch import Tensor

from latentry.models.vae import VAE


def patch_errors(vae: VAE, observed: Tensor, centres: Tensor | None = None) -> Tensor:
    """Return each patch's mean squared error, (N, rows, columns), when it is rebuilt from its posterior's centre."""
    if centres is None:
        centres = vae.posterior_module.distribution(vae.encode_observed(observed)).centre
    return (vae.likelihood.mean_image(vae.output(centres)) - observed).square().mean(1)


def quick_precision(vae: VAE) -> torch.autocast:
    """Score patches in bfloat16 on a CPU that has it in hardware, which takes half the time."""
    native = vae.device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.autocast("cpu", torch.bfloat16, enabled=native and vae.network.patchwise)
