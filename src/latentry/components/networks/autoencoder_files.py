"""Read an AutoencoderKL as it is published: a folder, a hub name, a pipeline's `vae`, or one file. Only safetensors."""

import json
import re
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from latentry.components.hub import cached_file
from latentry.components.optional import library
from latentry.errors import UserError

WEIGHTS = "diffusion_pytorch_model.safetensors"
IN_CHECKPOINT = ("first_stage_model.", "vae.", "")  # where a whole diffusion model's file has its autoencoder
FORMS = "Give the folder or huggingface.co name of an AutoencoderKL or of a pipeline, or a .safetensors file."


def is_hub_name(name: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+(?<!\.safetensors)", name)) and not Path(name).exists()


def cached_autoencoder(name: str) -> Path | None:
    """Return an autoencoder's folder in huggingface.co's cache, which can be read with no request."""
    names = (WEIGHTS, WEIGHTS.replace(".", ".fp16.")) if is_hub_name(name) else ()
    found = (cached_file(name, folder + file) for folder in ("", "vae/") for file in names)
    return next((file.parent for file in found if file and file.with_name("config.json").exists()), None)


def read_autoencoder(name: str, param: str = "model.pretrained") -> Any:
    path = cached_autoencoder(name) or Path(name).expanduser()
    if is_hub_name(str(path)):
        print(f"Downloading {name} from huggingface.co, once.", file=sys.stderr)
    try:
        model, loading = _from_file(path) if path.is_file() else _from_folder(str(path))
    except (OSError, ValueError, RuntimeError, safetensors.SafetensorError) as error:
        raise UserError(f"Cannot load {param} {name!r}: {str(error).splitlines()[0]}\n{FORMS}") from None
    if missing := sorted(loading["missing_keys"]):
        raise UserError(
            f"The weights of {param} {name!r} lack {len(missing)} of its tensors, such as {missing[0]}. "
            "Give a whole copy."
        )
    return model.float()


def _from_folder(location: str) -> tuple[Any, dict[str, Any]]:
    kind, subfolder = library("diffusers").AutoencoderKL, None
    try:
        config = kind.load_config(location)
    except OSError as error:
        try:
            config = kind.load_config(location, subfolder=(subfolder := "vae"))
        except OSError:
            raise error from None
    if (found := config.get("_class_name")) != "AutoencoderKL":
        raise ValueError(f"It is a {found or 'model of another kind'}, not an AutoencoderKL.")
    options = {"subfolder": subfolder, "use_safetensors": True, "low_cpu_mem_usage": False, "output_loading_info": True}
    try:
        return kind.from_pretrained(location, **options)
    except OSError:
        with suppress(OSError):
            return kind.from_pretrained(location, variant="fp16", **options)
        raise


def _from_file(file: Path) -> tuple[Any, dict[str, Any]]:
    if file.suffix != ".safetensors":
        raise ValueError("It is not a .safetensors file, and latentry unpickles nothing.")
    with safetensors.safe_open(file, "pt") as opened:
        names = opened.keys()
        prefix = next((start for start in IN_CHECKPOINT if f"{start}encoder.conv_in.weight" in names), None)
        if prefix is None:
            raise ValueError("It holds no autoencoder.")
        weights = {key.removeprefix(prefix): opened.get_tensor(key) for key in names if key.startswith(prefix)}
    beside = file.with_name("config.json")
    config = json.loads(beside.read_text(encoding="utf-8")) if beside.exists() else None
    if "encoder.down.0.block.0.conv1.weight" in weights:  # named as in CompVis/latent-diffusion
        try:
            config = config or _settings_of(weights)
            weights = library("diffusers.loaders.single_file_utils").convert_ldm_vae_checkpoint(weights, config)
        except KeyError as error:
            raise ValueError(f"It, or the config.json beside it, lacks {error}.") from None
    if config is None:
        raise ValueError("Its tensors do not say how it is built. Put its config.json beside it.")
    with tempfile.TemporaryDirectory() as folder:
        safetensors.torch.save_file({key: x.contiguous() for key, x in weights.items()}, Path(folder, WEIGHTS))
        Path(folder, beside.name).write_text(json.dumps(config), encoding="utf-8")
        return _from_folder(folder)


def _settings_of(weights: dict[str, Tensor]) -> dict[str, Any]:
    """Infer the settings of a single-file autoencoder.

    It always has 32 groups in a norm, and records no scale of its latents.
    """
    widths: list[int] = []
    while (conv := weights.get(f"encoder.down.{len(widths)}.block.0.conv1.weight")) is not None:
        widths.append(len(conv))
    inputs, latents = (weights[f"{half}.conv_in.weight"].shape[1] for half in ("encoder", "decoder"))
    blocks = sum(key.startswith("encoder.down.0.") and key.endswith("conv1.weight") for key in weights)
    return diffusers_settings(inputs, len(weights["decoder.conv_out.weight"]), latents, widths, blocks, side=512) | {
        "_class_name": "AutoencoderKL",
        "mid_block_add_attention": "encoder.mid.attn_1.q.weight" in weights,
        "use_quant_conv": "quant_conv.weight" in weights,
        "use_post_quant_conv": "post_quant_conv.weight" in weights,
        "norm_num_groups": 32,
        "scaling_factor": None,
    }


def diffusers_settings(
    inputs: int, outputs: int, latents: int, widths: Sequence[int], blocks: int, side: int
) -> dict[str, Any]:
    return {
        "in_channels": inputs,
        "out_channels": outputs,
        "latent_channels": latents,
        "block_out_channels": list(widths),
        "down_block_types": ["DownEncoderBlock2D"] * len(widths),
        "up_block_types": ["UpDecoderBlock2D"] * len(widths),
        "layers_per_block": blocks,
        "sample_size": side,
    }
