import contextlib
import shutil
import sys

import numpy as np
import pytest
import safetensors.torch
import torch
from diffusers import AutoencoderKL
from PIL import Image
from projects import OFFLINE, champion, latentry, make_project, read, refusal, set_params, shell, stages

import latentry as package
from latentry.diffusion.denoiser import load_any
from latentry.evaluation import references
from latentry.metrics.lpips import Lpips

SETTINGS = (
    *("data.size=null", "model.downsample=4"),
    *("model.width=8", "train.max_steps=30", "train.crop=null", "train_2d.steps=5", "registry.name=digits"),
    *("denoiser.width=8", "denoiser.steps=20", "denoiser.batch_size=16", "generate.steps=2", "generate.images=4"),
    *map("=".join, OFFLINE.items()),
)
ONLY_DIFFUSERS = """
import sys, torch, safetensors.torch
sys.modules["latentry"] = None
from diffusers import AutoencoderKL
vae, x = AutoencoderKL.from_pretrained("out"), safetensors.torch.load_file("x")["x"]
with torch.no_grad():
    q = vae.encode(2 * x - 1).latent_dist
    scaled = (q.sample() - vae.config.shift_factor) * vae.config.scaling_factor
    found = {"mean": q.mean, "std": q.std, "scaled": scaled, "picture": (vae.decode(q.mean).sample + 1) / 2}
safetensors.torch.save_file({name: value.contiguous() for name, value in found.items()}, "found")
"""


@pytest.fixture(scope="module")
def diffusion(tmp_path_factory, digits, digit_labels):
    images, labels = digits[:200, :, 6:22, 4:24], digit_labels[:200] % 2
    folder = make_project(
        tmp_path_factory.mktemp("diffusion"), images, *SETTINGS, labels=labels, recipe="latent-diffusion"
    )
    with contextlib.chdir(folder):
        stages()
        for stage in ("pull", "encode", "train", "generate", "register"):
            latentry("diffusion", stage)
    return folder


@pytest.fixture
def project(diffusion, tmp_path, monkeypatch):
    monkeypatch.chdir(folder := shutil.copytree(diffusion, tmp_path / "copy"))
    return folder


def test_the_export_matches_with_diffusers_alone_and_its_scale_is_measured(project):
    latentry("pull", "digits@champion", "out", "--format", "diffusers")
    x = torch.from_numpy(np.load("data/prepared/train.npy")) / 255
    safetensors.torch.save_file({"x": x}, "x")
    shell(project, sys.executable, "-c", ONLY_DIFFUSERS)
    found, vae = safetensors.torch.load_file("found"), package.load("models/vae")
    q = vae.encode(x)
    for name, ours in {"mean": q.mean, "std": q.stddev, "picture": vae.decode(q.mean).mean}.items():
        assert torch.allclose(found[name], ours, atol=1e-4)
    assert (found["scaled"].mean().item(), found["scaled"].std().item()) == pytest.approx((0, 1), abs=0.05)
    assert "[-1, 1]" in (project / "out/README.md").read_text()
    assert str(project.parent) not in (project / "out/config.json").read_text()


def test_the_denoiser_is_tied_to_its_autoencoder_and_samples(project):
    assert champion(project, "digits-denoiser").tags["autoencoder"] == "models:/digits/1"
    latentry("sample", "digits-denoiser@champion", "-n", 1)
    assert Image.open("samples.png").size == (44, 36)
    latentry("sample", "-n", 1, "-o", "bare.png")
    assert Image.open("bare.png").tobytes() == Image.open("samples.png").tobytes()
    (model := load_any(project / "models/denoiser")).save("again")
    model.sampler.steps = (again := load_any(project / "again")).sampler.steps = 2
    assert torch.equal(again.sample(2, 0), model.sample(2, 0))
    assert not torch.equal(model.sample(2, 0), package.load("models/vae").sample(2, 0))
    assert torch.equal(model.reconstruct(x := model.sample(1, 0)), package.load("models/vae").reconstruct(x))
    assert model.sample(3, 0, temperature=0).std(0).max() < 1e-5
    assert read("reports/diffusion/metrics.json")["nearest_ratio"] > 0.7
    assert "Already registered" in latentry("diffusion", "register")
    shutil.copytree("models/vae-2d", "models/denoiser/autoencoder", dirs_exist_ok=True)
    assert "not the autoencoder" in refusal("sample", "models/denoiser")


def test_under_another_protocol_the_denoiser_gets_the_new_autoencoder_and_no_alias_moves(project):
    set_params(project, data__size=[12, 16])
    stages("fetch", "validate", "prepare", "train", "evaluate", "register")
    output = "".join(latentry("diffusion", stage) for stage in ("pull", "encode", "train", "generate", "register"))
    assert "Pulled digits version 2" in output
    assert "promote digits-denoiser/2 --force" in output
    assert ["in place of" in latentry("pull", f"digits/{n}", "twice") for n in (1, 1, 2)] == [False, False, True]
    assert "sample digits-denoiser/2" in output
    assert [int(champion(project, name).version) for name in ("digits", "digits-denoiser")] == [1, 1]


@pytest.mark.parametrize(("epochs", "frozen"), [(0, False), (1, True), (1, False)])
def test_starting_from_an_existing_autoencoder(epochs, frozen, project):
    latentry("pull", "digits", "start", "--format", "diffusers")
    set_params(project, model__pretrained=str(project / "start"), train__epochs=epochs, train__freeze_encoder=frozen)
    stages("train", "evaluate")
    output = latentry("pull", "models/vae", "out", "--format", "diffusers")
    old, new = (AutoencoderKL.from_pretrained(folder) for folder in ("start", "out"))
    changed = {
        name.split(".")[0] for name, value in old.state_dict().items() if not value.equal(new.state_dict()[name])
    }
    decoder, encoder = {"decoder", "post_quant_conv"}, {"encoder", "quant_conv"}
    assert changed == (set() if not epochs else decoder if frozen else decoder | encoder)
    assert (
        (old.config.scaling_factor == new.config.scaling_factor)
        == ("do not work" not in output)
        == (frozen or not epochs)
    )
    assert read("models/vae/config.json")["model"]["pretrained"] == "start"


def test_the_report_leads_with_reconstructions_beside_references(project, feature_networks):
    latentry("pull", "digits", "model", "--format", "diffusers")
    set_params(project, evaluate__metrics=["lpips", "kid"], evaluate__references=["model"], generate__kid=True)
    printed = stages("check", "evaluate", "report", "register")
    metrics, page = read("reports/metrics.json"), (project / "reports/index.html").read_text()
    assert metrics["references"] == ["pca", "model-2"]
    pca, itself = (metrics["baselines"][name] for name in metrics["references"])
    assert pca["components"] == itself["components"] == metrics["model"]["latent_units"] == 4 * pca["patches"]
    for key in ("lpips", "kid", "psnr", "ssim"):
        assert pca[f"test_model_{key}"] == metrics["test"][key]
        assert abs(itself[key] - metrics["validation"][key]) < 4 * itself[f"{key}_difference_stderr"]
    assert page.index("LPIPS") < page.index("model-2</th>") < page.index("Enlarged crops</h2>") < page.index("ELBO")
    assert 'href="#section-baselines"' in page
    assert "needs 1,000 images" in page and "frechet_dinov2" not in metrics["test"]
    assert f"{pca['test_psnr']:.2f} ± {pca['test_psnr_stderr']:.2f}" in printed and "ELBO" not in printed

    assert itself["parameters"] > 2 * itself["model_parameters"] and min(itself["seconds"], itself["model_seconds"]) > 0
    latentry("pull", "models/vae", "card")
    card, reason = (project / "card/README.md").read_text(), metrics["recommendations"]["model-2"]["reason"]
    assert reason in printed and reason in page and reason in card
    assert card.split("\n\n")[1].startswith("Validation LPIPS") and "| patch PCA" in card
    assert card.index("| PSNR") < card.index("| Negative ELBO")

    printed = "".join(latentry("diffusion", stage) for stage in ("generate", "register"))
    sets = read("reports/diffusion/metrics.json")["dinov2"]
    assert list(sets) == ["diffusion", "prior", "reconstruction", "real"] and "KID to 4 test images" in printed
    assert "KID" in (project / "reports/diffusion/index.html").read_text()


def test_a_reference_meets_the_model_on_the_same_images_when_lpips_has_only_some(
    project, feature_networks, monkeypatch
):
    monkeypatch.setattr(references, "MAX_REFERENCE_IMAGES", 3)
    set_params(project, evaluate__metrics=["lpips"])
    found = []
    for most in (3, 2):
        monkeypatch.setattr(Lpips, "most_images", most)
        stages("check", "evaluate")
        found.append(read("reports/metrics.json"))
    assert [one["test"]["lpips_images"] for one in found] == [3, 2]
    assert [one["baselines"]["pca"]["test_model_lpips"] for one in found] == [found[0]["test"]["lpips"]] * 2


def test_without_the_references_download_the_rest_of_the_report_stands(project):
    set_params(project, evaluate__references=["someone/their-vae"])
    assert "cannot be downloaded" in stages("check", "evaluate", "report")
    metrics = read("reports/metrics.json")
    assert (metrics["references"], metrics["recommendations"]) == (["pca"], {})
    assert "download failed" in (project / "reports/index.html").read_text()


def test_pickled_weights_are_never_read(project):
    latentry("pull", "digits", "start", "--format", "diffusers")
    AutoencoderKL.from_pretrained("start").save_pretrained("pickled", safe_serialization=False)
    set_params(project, model__pretrained="pickled")
    assert "safetensors" in refusal("train")


def test_a_conditional_denoiser_trains_on_the_same_autoencoder_and_is_not_compared(project):
    assert "no classes" in refusal("sample", "models/denoiser", "--class", "1")
    set_params(project, model__conditional=True, denoiser__steps=2)
    said = "".join(latentry("diffusion", stage) for stage in ("train", "generate", "register"))
    assert "other latents or labels" in said
    assert int(champion(project, "digits-denoiser").version) == 1
    assert "0, 1, from left to right, at guidance 2" in (project / "reports/diffusion/index.html").read_text()
    assert "are 0, 1." in refusal("sample", "digits-denoiser/2", "--class", "2")
    latentry("sample", "digits-denoiser/2", "--class", "1", "--guidance", "1", "--count", "1")
