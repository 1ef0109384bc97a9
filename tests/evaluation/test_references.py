import huggingface_hub
import numpy as np
import pytest
import torch
from diffusers import AutoencoderKL
from projects import latentry, make_project, refusal, set_params
from torch.nn import functional as F

import latentry as package
from latentry.diffusion.scores import distances
from latentry.errors import UserError
from latentry.evaluation.pretrained import PretrainedAutoencoder
from latentry.evaluation.recommendation import recommendations
from latentry.evaluation.references import most_detailed
from latentry.evaluation.verdict import verdict
from latentry.metrics.mixture_kid import sample_neighbourhoods
from latentry.metrics.pca import PCA
from latentry.record import Record


def test_patch_pca_with_the_shape_of_a_latent_is_the_exact_decomposition(digits):
    x = torch.from_numpy(digits[:200]) / 255
    patches = F.pixel_unshuffle(x, 4).movedim(1, -1)
    mean, axes = patches.mean((0, 1, 2)), torch.linalg.eigh(patches.flatten(0, 2).T.cov()).eigenvectors[:, -3:]
    expected = F.pixel_shuffle(((patches - mean) @ axes @ axes.T + mean).movedim(-1, 1), 4).clamp(0, 1)
    assert torch.allclose(PCA(digits[:200], 3 * 49, (7, 7)).reconstruct(x), expected, atol=1e-3)


def test_a_crop_is_taken_where_the_detail_is():
    image = torch.zeros(3, 100, 140)
    image[:, 60:92, 10:42] = torch.rand(3, 32, 32, generator=torch.Generator().manual_seed(0))
    _, rows, columns = most_detailed(image)
    assert (rows.start, rows.stop, columns.start, columns.stop) == pytest.approx((60, 92, 10, 42), abs=1)
    assert image[:, :2, :5][most_detailed(image[:, :2, :5])].shape == (3, 2, 2)


def test_a_colour_reference_takes_grey_images_of_any_size():
    kinds = {"down_block_types": ["DownEncoderBlock2D"] * 2, "up_block_types": ["UpDecoderBlock2D"] * 2}
    reference = PretrainedAutoencoder(AutoencoderKL(block_out_channels=(4, 4), norm_num_groups=1, **kinds))
    assert reference(torch.rand(2, 1, 7, 10)).shape == (2, 1, 7, 10)
    assert reference.latent_values((1, 7, 10)) == 4 * 4 * 5


def test_samples_get_a_frechet_distance_from_1000_images():
    a = torch.from_numpy(np.random.default_rng(0).standard_normal((1000, 4)))
    assert distances({"moved": a + 1}, a)["moved"]["frechet_dinov2"] == pytest.approx(4)
    assert set(distances({"moved": a + 1}, a[:999])["moved"]) == {"kid", "kid_stderr", "images"}


@pytest.fixture
def no_network(monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))


def test_with_no_network_check_stops_and_names_every_param_to_change(no_network, here, digits):
    make_project(here, digits[:30], "data.pixels=levels", "objective.losses={lpips: 1}", "generate.kid=true")
    message = refusal("check")
    assert "lpips out of objective.losses" in message and "generate.kid to false" in message
    set_params(here, objective__losses={}, generate__kid=False, evaluate__references=["./their-vae"])
    assert "take it out of evaluate.references" in refusal("check")
    set_params(here, evaluate__references=None)
    assert latentry("check") == ""


def test_offline_the_default_model_names_the_one_param_that_needs_no_download(no_network, here, digits):
    make_project(here, digits[:30], recipe="folder")
    assert refusal("check").endswith("do without it: set `objective.losses: {}`.")
    set_params(here, objective__losses={})
    assert latentry("check") == ""


def test_fit_says_what_it_downloads_before_it_trains(no_network, capsys, digits):
    with pytest.raises(UserError, match=r"lpips out of .*selection\.rule"):
        package.fit(digits[:30], params={"selection.rule": "lpips", "objective.losses": {}})
    assert "Downloading timm/vgg16.tv_in1k (553 MB)" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("lpips", "train_psnr", "curve", "state", "words"),
    [
        (0.2, 25.1, (0.2, 0.2), "healthy", "LPIPS is 0.200, against 0.300 for patch PCA and 0.100 for theirs"),
        (0.4, 25.1, (0.4, 0.4), "worse than a baseline", "loses to patch PCA (LPIPS 0.400 against 0.300)"),
        (0.2, 27.0, (0.2, 0.2), "overfitting", "2.0 dB less"),
        (0.2, 25.1, (0.3, 0.2), "undertrained", "LPIPS was still improving at the end: by 0.1 in the last 25%"),
        (0.2, 25.1, (0.4, 0.21, 0.2), "healthy", "by 0.01 in the last 25%"),  # the first is before a term starts
    ],
)
def test_an_autoencoders_verdict_reads_its_images_and_not_its_nats(lpips, train_psnr, curve, state, words):
    both = {"kl": 900, "active_units": 64, "reconstruction": 5, "psnr_stderr": 0.1, "images": 100}
    beside = {"model_lpips": lpips, "test_lpips": 0, "psnr": 30, "model_psnr": 25, "components": 64, "images": 9}
    metrics = {
        "protocol": {"shape": [3, 16, 16], "measure": "density"},
        "selection": {"metric": "lpips"},
        "model": {"latent_units": 64},
        "train": both | {"psnr": train_psnr},
        "validation": both | {"psnr": 25, "lpips": lpips},
        "references": ["pca", "theirs"],
        "baselines": {"pca": beside | {"lpips": 0.3, "patches": 16}, "theirs": beside | {"lpips": 0.1}},
    }
    epochs = [
        {"settled": True, "progress": at, "validation_lpips": y, "projected-gan_started": float(at > 0.5)}
        for at, y in zip((0.5, 0.75, 1)[-len(curve) :], curve, strict=True)
    ]
    found = verdict(metrics, Record("", "", {"objective.beta": 0.1, "train.weight_decay": 0}, {}, curves=epochs))
    assert found["state"] == state and words in found["reason"]


@pytest.mark.parametrize(
    ("psnr", "lpips", "latent", "choice", "words"),
    [
        (30, 0.06, 256, "use yours", "better in PSNR (30.00 dB against 25.00) and LPIPS"),
        (25.1, 0.081, 256, "use yours", "level in PSNR"),
        (30, 0.12, 256, "fine-tune theirs", "worse in LPIPS (0.1200 against 0.0800)"),
        (26.2, 0.2, 256, "use theirs", "100.0 times the parameters, and takes 50.0 times as long"),
        (22, 0.06, 256, "use theirs", "worse in PSNR"),
        (30, 0.12, 1024, "use theirs", "latent is 4 times as large"),
    ],
)
def test_the_recommendation_follows_validation_images(psnr, lpips, latent, choice, words):
    theirs = {"psnr": 25, "lpips": 0.08, "components": 256, "parameters": 1000, "seconds": 5, "test_model_psnr": 0}
    ours = {"model_psnr": psnr, "model_lpips": lpips, "model_parameters": 10, "model_seconds": 0.1}
    values = theirs | ours | {"psnr_difference_stderr": 0.1, "lpips_difference_stderr": 0.002}
    metrics = {"model": {"latent_units": latent}, "references": ["pca", "theirs"], "baselines": {"theirs": values}}
    (found,) = recommendations(metrics).values()
    assert found["choice"] == choice and words in found["reason"]


def test_a_neighbourhoods_samples_have_its_mean_and_covariance():
    generator = torch.Generator().manual_seed(0)
    near = torch.randn(50, 2, generator=generator) @ torch.tensor([[1.0, 0.5], [0, 2]]) + 3
    latents = torch.cat([near, near + 100]).view(100, 2, 1, 1)
    sampled = sample_neighbourhoods(latents, torch.zeros(5000, dtype=torch.long), generator).flatten(1)
    torch.testing.assert_close(sampled.mean(0), near.mean(0), atol=0.1, rtol=0)
    torch.testing.assert_close(sampled.T.cov(), near.T.cov(), atol=0.1, rtol=0.05)
