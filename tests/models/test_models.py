import json
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch
from small import fit, small

import latentry
from latentry.config.schema import Model
from latentry.errors import UserError
from latentry.metrics.elbo import elbo
from latentry.models.build import initial_vae
from latentry.models.folder import FORMAT_VERSION
from latentry.models.saving import save_vae

FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_the_reference_network_has_its_published_size():
    vae = initial_vae(Model(network="mlp", latent_size=32, width=256), (1, 28, 28), "dynamic", 0)
    assert sum(parameter.numel() for parameter in vae.parameters()) == 480_848


@pytest.mark.parametrize("network", ["mlp", "residual-mlp", "conv", "conv-grid"])
@pytest.mark.parametrize("shape", [(1, 28, 20), (3, 33, 70), (1, 2, 3)])
def test_no_network_changes_an_images_size(network, shape):
    vae = initial_vae(Model(network=network, latent_size=4, width=4, blocks=1, downsample=8), shape, "levels", 0)
    outputs = vae.outputs(torch.rand(1, *shape), torch.randn(1, 1, *vae.latent_shape))
    assert outputs.distortion.shape == (1, 1)
    assert vae.eval().sample(2).shape == (2, *shape)


def test_an_autoencoder_refuses_a_size_that_it_would_change():
    with pytest.raises(UserError, match="multiple of 8"):
        initial_vae(
            Model(network="autoencoder-kl", latent_size=4, width=8, blocks=1, downsample=8), (1, 28, 28), "levels", 0
        )


def test_a_new_autoencoder_treats_a_crop_as_it_does_the_whole_image():
    network = initial_vae(
        Model(network="autoencoder-kl", latent_size=4, width=16, blocks=1), (3, 64, 64), "levels", 0
    ).network
    x = torch.rand(1, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    x[..., :32] = 0.6 + 0.05 * x[..., :32]
    whole, crop = network.encode(x)[..., :4], network.encode(x[..., :32])[..., :4]
    assert (whole - crop).abs().max() < 0.1 * whole.std()


def test_an_enormous_model_is_refused_before_it_is_built():
    with pytest.raises(UserError, match=r"Lower model\.width"):
        initial_vae(Model(network="conv", latent_size=4, width=4096, blocks=4), (1, 28, 28), "dynamic", 0)


@pytest.fixture
def saved(digits, tmp_path):
    save_vae(fit(small(data__pixels="threshold"), digits[:512], digits[-64:]), tmp_path)
    return tmp_path


def test_the_three_distributions_give_the_elbo_that_is_reported(saved, digits):
    vae, x = latentry.load(saved), torch.from_numpy(digits[-500:] > 127).float()
    torch.manual_seed(0)
    q = vae.encode(x)
    z = q.rsample()
    bound = vae.decode(z).log_prob(x) + vae.prior().log_prob(z) - q.log_prob(z)
    assert bound.shape == (500,)
    assert -bound.mean().item() == pytest.approx(elbo(vae, {"images": digits[-500:]}, 8).terms()["neg_elbo"], abs=1)


@pytest.mark.parametrize("x", [torch.zeros(2, 784), torch.full((2, 1, 28, 28), 255.0), -torch.ones(2, 1, 28, 28)])
def test_wrong_images_are_refused(saved, x):
    with pytest.raises(ValueError, match=r"shape|\[0, 1\]"):
        latentry.load(saved).encode(x)


def test_arrays_go_where_tensors_do_and_calling_the_model_reconstructs(saved, digits):
    vae, x = latentry.load(saved), (digits[:3] > 127).astype(float)
    assert torch.equal(vae.encode(x).centre, vae.encode(torch.from_numpy(x).float()).centre)
    assert torch.equal(vae(x), vae.reconstruct(x))
    assert torch.equal(vae.decode(vae.encode(x).centre.detach().numpy()).mean, vae(x))
    with pytest.raises(ValueError, match="Divide 8-bit images by 255"):
        vae(digits[:3])


def test_saving_replaces_an_earlier_model_and_no_other_file(saved, tmp_path):
    vae = latentry.load(saved)
    (saved / "notes.txt").write_text("mine")
    vae.save(saved)
    assert (saved / "notes.txt").read_text() == "mine"
    (other := tmp_path / "other").mkdir()
    (other / "config.json").write_text("{}")
    with pytest.raises(UserError, match="nothing was saved"):
        vae.save(other)
    assert [(path.name, path.read_text()) for path in other.iterdir()] == [("config.json", "{}")]


def test_loading_a_folder_imports_no_pipeline_library(saved):
    code = f"import latentry, sys; latentry.load({str(saved)!r}); print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "torch" in imported
    assert not {"mlflow", "ray", "dvc", "pandas", "diffusers", "zuko"} & set(imported)


@pytest.mark.parametrize("damage", [lambda b: b[:-10], lambda b: b[:-1] + bytes([b[-1] ^ 1])])
def test_cut_or_altered_weights_are_refused(saved, damage):
    (saved / "model.safetensors").write_bytes(damage((saved / "model.safetensors").read_bytes()))
    with pytest.raises(UserError, match="cut short or altered"):
        latentry.load(saved)


def test_a_newer_format_is_refused_with_advice(saved):
    config = json.loads((saved / "config.json").read_text())
    (saved / "config.json").write_text(json.dumps(config | {"format_version": FORMAT_VERSION + 1}))
    with pytest.raises(UserError, match="Upgrade latentry"):
        latentry.load(saved)


def test_a_failed_write_leaves_the_saved_model_whole(saved):
    before = latentry.load(saved).sample(1, seed=0)
    (saved / ".config.json.latentry-draft").symlink_to("/dev/full")
    with pytest.raises(OSError, match="No space"):
        save_vae(initial_vae(Model(network="mlp", latent_size=2, width=4), (1, 28, 28), "dynamic", 0), saved)
    assert torch.equal(latentry.load(saved).sample(1, seed=0), before)


def test_every_format_has_fixtures():
    assert {folder.name for folder in FIXTURES.glob("format-*")} == {f"format-{n + 1}" for n in range(FORMAT_VERSION)}


@pytest.mark.parametrize("folder", sorted(FIXTURES.glob("format-*/*")), ids=lambda f: f"{f.parent.name}/{f.name}")
def test_every_released_format_gives_its_recorded_outputs(folder):
    from latentry.diffusion.denoiser import load_any

    model, expected = load_any(folder), safetensors.torch.load_file(folder / "expected.safetensors")
    assert torch.allclose(model.sample(2, seed=0), expected["sample"], atol=1e-3)
    if folder.name != "denoiser":
        q = model.encode(expected["x"])
        assert torch.allclose(q.mean, expected["mean"], atol=1e-4)
        assert torch.allclose(model.decode(q.mean).log_prob(expected["x"]), expected["log_prob"], rtol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("folder", sorted(FIXTURES.glob("format-3/*")), ids=lambda folder: folder.name)
def test_a_model_cast_to_half_precision_gives_about_the_same_images(folder, dtype, tmp_path):
    if folder.name == "denoiser":
        folder = folder / "autoencoder"
    vae, x = latentry.load(folder), torch.rand(2, 1, 8, 12, generator=torch.Generator().manual_seed(0)).round()
    half = latentry.load(folder).to(dtype)
    q = half.encode(x.to(dtype))
    assert half(x).dtype == half.sample(2, 0).dtype == half.decode_mean(q.rsample().to(dtype)).dtype == dtype
    assert half.decode(q.centre).log_prob(x).isfinite().all()
    z = vae.encode(x).centre
    assert (half.encode(x).centre.float() - z).abs().mean() < 0.05
    ours, theirs = (one.decode_mean(z, torch.Generator().manual_seed(0)).float() for one in (half, vae))
    assert (ours - theirs).abs().mean() < 0.05
    half.save(tmp_path)
    assert latentry.load(tmp_path).dtype == torch.float32
