"""The diffusers export and the denoiser's sampler, on untrained networks."""

import json
import re
import shutil
import sys
from types import SimpleNamespace

import pytest
import safetensors.torch
import torch
from diffusers import AutoencoderKL, FlowMatchEulerDiscreteScheduler
from projects import REPOSITORY, shell
from small import stirred

from latentry.config.recipes import recipe_params
from latentry.config.schema import Model, Params
from latentry.diffusion.denoiser import LatentDiffusion, Transformer, load_any, transformer_settings
from latentry.diffusion.pipeline import euler
from latentry.diffusion.plan import DenoiserPlan
from latentry.diffusion.unet_pipeline import timesteps
from latentry.errors import UserError
from latentry.evaluation.cost import parameters
from latentry.export.diffusers import write_diffusers
from latentry.models.build import initial_vae
from latentry.models.classes import Classes
from latentry.training.run import TrainingRun

ABOUT = {"latents": {"mean": 0.5, "std": 2.0}, "weights_sha256": "0"}


def autoencoder(side=16, **model):
    model = Model(**{"network": "autoencoder-kl", "latent_size": 2, "width": 4, "blocks": 1} | model)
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


@pytest.mark.parametrize(
    "model", [{}, {"width": 7, "blocks": 2, "downsample": 8}, {"architecture": "stable-diffusion"}], ids=str
)
def test_an_export_computes_what_the_model_does_at_any_size(model, tmp_path):
    vae = autoencoder(**model)
    write_diffusers(stirred(vae, 0.02), tmp_path, "same")
    exported = AutoencoderKL.from_pretrained(tmp_path)
    x = torch.rand(2, 1, 24, 40, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        moments = vae.network.encode(x)
        decoded = vae.network.decode(z := moments[:, :2])
        assert torch.allclose(exported.encode(2 * x - 1).latent_dist.parameters, moments, atol=1e-4)
        assert torch.allclose(exported.decode(z).sample, decoded, atol=4e-4)  # a twentieth of a level
        for dtype, tolerance in [(torch.float16, 0.01), (torch.bfloat16, 0.05)]:
            assert (exported.to(dtype).decode(z.to(dtype)).sample - decoded).std() < tolerance * decoded.std()


def test_the_recipes_export_is_lean_and_its_card_says_so(tmp_path):
    vae = initial_vae(recipe_params("latent-diffusion", {}).model, (3, 16, 16), "levels", 0).eval()
    vae.about |= ABOUT | {"alpha": False}
    write_diffusers(vae, tmp_path, "lean")
    native, exported = parameters(vae.network), parameters(AutoencoderKL.from_pretrained(tmp_path))
    assert exported < 3.5 * native
    card = (tmp_path / "README.md").read_text()
    assert f"{exported:,}" in card and f"{native:,}" in card and "times as long" in card
    assert "opacity" not in card


def test_a_small_autoencoders_latents_ignore_the_far_parts_of_an_image():
    network, x = stirred(autoencoder().network, 0.02), torch.rand(1, 1, 16, 96)
    faded = torch.cat([x[..., :48], x[..., 48:] / 10], 3)
    assert torch.equal(network.encode(x)[..., :4], network.encode(faded)[..., :4])


def test_every_count_of_steps_has_that_many_valid_timesteps():
    for steps in range(1, 1001):
        times = timesteps(steps, 1000)
        assert (len(times), times[0]) == (steps, 999)
        assert times == sorted(set(times), reverse=True)
        assert times[-1] >= 0


@pytest.mark.parametrize("steps", [61, 250])
def test_the_exact_velocity_of_normal_latents_samples_them(steps):
    """On the path from N(2, 0.5^2) to N(0, 1), the expected velocity is linear in the noisy latent."""

    def exact(latents, timesteps, labels):
        t = timesteps[0] / 1000
        slope = (t - (1 - t) * 0.25) / (t**2 + (1 - t) ** 2 * 0.25)
        return SimpleNamespace(sample=slope * (latents - 2 * (1 - t)) - 2)

    exact.dtype, exact.config = torch.float32, SimpleNamespace(sample_size=6, num_embeds_ada_norm=0)
    noise = torch.randn(9, 1, 3, 5, generator=torch.Generator().manual_seed(0))
    sampled = euler(exact, FlowMatchEulerDiscreteScheduler(), noise, steps)
    torch.testing.assert_close(sampled, 2 + 0.5 * noise, atol=3 / steps, rtol=0)


def test_a_denoiser_learns_the_latent_of_each_class():
    labels, latents = torch.arange(64) % 2, torch.randn(2, 1, 3, 2, generator=torch.Generator().manual_seed(0))
    data = {"posteriors": torch.stack([latents, 0 * latents], 1)[labels], "labels": labels}
    params = Params().replace({"denoiser.width": 4, "denoiser.steps": 80, "denoiser.learning_rate": 0.02})
    plan = DenoiserPlan(params, data, data, 0, 1, Classes(("a", "b"), (32, 32)))
    list(TrainingRun([plan], 0).epochs())
    plan.denoiser.steps, plan.denoiser.guidance = 8, 1
    sampled = plan.denoiser(torch.randn(64, 1, 3, 2, generator=torch.Generator().manual_seed(1)), labels)
    assert (sampled - latents[labels]).abs().mean() < 0.25 * latents.diff(dim=0).abs().mean()


def test_a_pretrained_model_with_missing_tensors_is_refused(start):
    weights = safetensors.torch.load_file(file := next(start.glob("*.safetensors")))
    safetensors.torch.save_file({name: x.clone() for name, x in weights.items() if "conv_out" not in name}, file)
    with pytest.raises(UserError, match=r"lack 4 of its tensors, such as decoder\.conv_out"):
        autoencoder(pretrained=str(start))


def test_a_denoisers_autoencoder_has_the_scale_that_it_learned_on(start, tmp_path):
    vae = autoencoder(pretrained=str(start))
    write_diffusers(
        LatentDiffusion(Transformer(transformer_settings(vae.latent_shape, 4, 1)), vae), tmp_path / "out", "pair"
    )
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


@pytest.mark.parametrize("network", ["transformer", pytest.param("unet", marks=pytest.mark.slow)])
def test_a_denoisers_card_gives_our_samples_with_diffusers_alone(network, tmp_path):
    ours = load_any(REPOSITORY / "tests/fixtures/format-3/denoiser")
    if network == "transformer":
        ours = LatentDiffusion(stirred(Transformer(transformer_settings(ours.latent_shape, 4, 1))), ours.autoencoder)
    ours.sampler.steps = 7
    expected = ours.sample(3, seed=1)
    write_diffusers(ours, tmp_path / "out", "pair")
    code = re.search(r"```python\n(.*?)```", (tmp_path / "out/README.md").read_text(), re.DOTALL)[1]
    script = f"""
import sys, torch, safetensors.torch
sys.modules["latentry"] = None
{code.replace("path/to/this/folder", "out")}
assert [image.size for image in images] == [{ours.shape[:0:-1]}] * 4
x = pipeline(3, 7, torch.Generator().manual_seed(1), "pt").images
safetensors.torch.save_file({{"x": x.contiguous()}}, "found")
"""
    shell(tmp_path, sys.executable, "-c", script, HF_MODULES_CACHE=str(tmp_path / "modules"))
    assert expected.std(0).mean() > 0.01
    assert torch.allclose(safetensors.torch.load_file(tmp_path / "found")["x"], expected, atol=1e-4)


def as_in_latent_diffusion(weights, levels):
    """diffusers' names for an autoencoder's tensors, back to those of CompVis/latent-diffusion."""
    renames = {
        r"down_blocks\.(\d)\.resnets": r"down.\1.block",
        r"down_blocks\.(\d)\.downsamplers\.0": r"down.\1.downsample",
        r"up_blocks\.(\d)\.resnets": lambda found: f"up.{levels - 1 - int(found[1])}.block",
        r"up_blocks\.(\d)\.upsamplers\.0": lambda found: f"up.{levels - 1 - int(found[1])}.upsample",
        r"mid_block\.resnets\.(\d)": lambda found: f"mid.block_{int(found[1]) + 1}",
        r"mid_block\.attentions\.0": "mid.attn_1",
        r"to_out\.0": "proj_out",
        r"to_([qkv])": r"\1",
        "group_norm": "norm",
        "conv_norm_out": "norm_out",
        "conv_shortcut": "nin_shortcut",
    }
    for old, new in renames.items():
        weights = {re.sub(old, new, name): x for name, x in weights.items()}
    return {name: x[..., None, None] if x.dim() == 2 else x for name, x in weights.items()}


@pytest.mark.parametrize("channels", [4, 16])
@pytest.mark.parametrize("form", ["pipeline", "fp16", "file and config", "original file", "whole checkpoint"])
def test_a_pretrained_model_is_read_as_it_is_published(form, channels, tmp_path):
    quantised = dict.fromkeys(["use_quant_conv", "use_post_quant_conv"], channels == 4)  # FLUX's has neither
    blocks = (["DownEncoderBlock2D"] * 2, ["UpDecoderBlock2D"] * 2, [32, 64])
    original = AutoencoderKL(1, 1, *blocks, latent_channels=channels, scaling_factor=0.25, **quantised).half()
    original.save_pretrained(tmp_path / "start/vae", variant="fp16" if form == "fp16" else None)
    source = tmp_path / "start"
    if form == "file and config":
        source = shutil.move(next(source.glob("vae/*.safetensors")), source / "vae/mine.safetensors")
    elif form in ("original file", "whole checkpoint"):
        weights = as_in_latent_diffusion(original.state_dict(), 2)
        if form == "whole checkpoint":
            weights = {f"first_stage_model.{name}": x for name, x in weights.items()} | {"model.x": torch.ones(1)}
        safetensors.torch.save_file(weights, source := tmp_path / "ae.safetensors")
    vae, x = autoencoder(pretrained=str(source)), torch.linspace(0, 1, 256).view(1, 1, 16, 16)
    with torch.no_grad():
        latents = original.float().encode(2 * x - 1).latent_dist.mean
        assert torch.allclose(vae.encode(x).mean, latents, atol=1e-4)
        assert torch.allclose(vae.decode(latents).mean, original.decode(latents).sample / 2 + 0.5, atol=1e-4)
    write_diffusers(vae, tmp_path / "out", "kept")
    bare = form in ("original file", "whole checkpoint")
    assert AutoencoderKL.load_config(tmp_path / "out")["scaling_factor"] == (0.5 if bare else 0.25)
    assert ("gave none" in (tmp_path / "out/README.md").read_text()) == bare


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("model.ckpt", b"pickled", "unpickles nothing"),
        ("cut.safetensors", b"cut short", "Cannot load"),
        ("lora.safetensors", safetensors.torch.save({"lora": torch.ones(1)}), "holds no autoencoder"),
        ("bare.safetensors", safetensors.torch.save({"encoder.conv_in.weight": torch.ones(1)}), "config.json beside"),
    ],
    ids=["pickled", "cut", "other", "bare"],
)
def test_a_pretrained_file_that_cannot_be_read_says_why(name, content, cause, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=cause):
        autoencoder(pretrained=str(tmp_path / name))
