"""The diffusers export and the denoiser's sampler, on untrained networks."""

import json
import re
from types import SimpleNamespace

import pytest
import safetensors.torch
import torch
from diffusers import AutoencoderKL

from latentry.config.schema import Model
from latentry.diffusion.denoiser import Denoiser, Pipeline, timesteps, unet_settings
from latentry.errors import UserError
from latentry.export.diffusers import write_diffusers
from latentry.models.build import initial_vae

ABOUT = {"latents": {"mean": 0.5, "std": 2.0}, "weights_sha256": "0"}


def autoencoder(side=16, **model):
    model = Model(network="autoencoder-kl", latent_size=2, width=4, blocks=1, **model)
    vae = initial_vae(model, (1, side, side), "levels", 0).eval()
    vae.about |= ABOUT | {"encoder_unchanged": bool(model.pretrained)}
    return vae


@pytest.fixture
def start(tmp_path):
    """A pretrained model with a mean and a standard deviation for each channel."""
    write_diffusers(autoencoder(), folder := tmp_path / "start", "start")
    own = {"scaling_factor": 0.25, "shift_factor": None, "latents_mean": [1.0, -1.0], "latents_std": [2.0, 4.0]}
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | own))
    return folder


def test_every_count_of_steps_has_that_many_valid_timesteps():
    for steps in range(1, 1001):
        times = timesteps(steps)
        assert (len(times), times[0]) == (steps, 999)
        assert times == sorted(set(times), reverse=True)
        assert times[-1] >= 0


@pytest.mark.parametrize("steps", [61, 103, 250, 600])
def test_the_exact_denoiser_of_standard_normal_latents_samples_them(steps):
    denoiser = Denoiser(unet_settings((1, 4, 4), 4, 1))
    del denoiser.unet
    denoiser.unet = lambda latents, time: SimpleNamespace(sample=torch.zeros_like(latents))
    sampled = denoiser.sample((1000, 1, 4, 4), steps, torch.Generator().manual_seed(0))
    assert sampled.std().item() == pytest.approx(1, abs=0.06)


def test_a_pretrained_model_with_missing_tensors_is_refused(start):
    weights = safetensors.torch.load_file(file := next(start.glob("*.safetensors")))
    safetensors.torch.save_file({name: x.clone() for name, x in weights.items() if "conv_out" not in name}, file)
    with pytest.raises(UserError, match=r"lack 4 of its tensors, such as decoder\.conv_out"):
        autoencoder(pretrained=str(start))


def test_a_denoisers_autoencoder_has_the_scale_that_it_learned_on(start, tmp_path):
    vae = autoencoder(pretrained=str(start))
    write_diffusers(Pipeline(Denoiser(unet_settings(vae.latent_shape, 4, 1)), vae), tmp_path / "out", "pair")
    config = AutoencoderKL.load_config(tmp_path / "out/vae")
    assert (config["scaling_factor"], config["shift_factor"], config["latents_mean"]) == (0.5, 0.5, None)


def test_the_cards_code_uses_each_channels_mean_and_standard_deviation(start, tmp_path):
    write_diffusers(vae := autoencoder(pretrained=str(start)), tmp_path / "out", "kept")
    code = re.search(r"```python\n(.*?)```", (tmp_path / "out/README.md").read_text(), re.DOTALL)[1]
    torch.manual_seed(0)
    exec(code.replace("path/to/this/folder", str(tmp_path / "out")), names := {"pixels": torch.zeros(1, 1, 16, 16)})
    assert (names["scale"].flatten().tolist(), names["shift"].flatten().tolist()) == ([0.125, 0.0625], [1, -1])
    assert names["latents"].shape == (1, *vae.latent_shape)


@pytest.mark.parametrize(("side", "downsample"), [(28, 4), (48, 8), (80, 8)])
def test_tiling_keeps_an_images_size(side, downsample, tmp_path):
    write_diffusers(autoencoder(side, downsample=downsample), tmp_path, "tiled")
    exported, x = AutoencoderKL.from_pretrained(tmp_path), torch.zeros(1, 1, 2 * side, 3 * side)
    exported.enable_tiling()
    with torch.no_grad():
        latents = exported.encode(x).latent_dist.mean
        assert latents.shape[2:] == (2 * side // downsample, 3 * side // downsample)
        assert exported.decode(latents).sample.shape == x.shape
