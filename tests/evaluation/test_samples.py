"""The KID of samples, its baselines, the test for copies, and what the verdict makes of them."""

import numpy as np
import pytest
import torch
from projects import latentry as command
from projects import make_project, read, stages
from small import small

import latentry
from latentry.components.dinov2 import Dinov2
from latentry.evaluation.selection import Rule, is_copying
from latentry.evaluation.verdict import verdict
from latentry.metrics.kernel_distance import kid
from latentry.metrics.pca import PCA
from latentry.metrics.sample_kid import kid_values, nearest_ratios
from latentry.metrics.sampling import stderr
from latentry.project import paths
from latentry.record import Record, logged_params


@pytest.mark.parametrize("samples", [150, 400, 1000])
def test_the_values_have_kids_mean_and_error_for_any_number_of_samples(samples):
    generator = torch.Generator().manual_seed(0)
    ours, real = torch.randn(samples, 8, generator=generator) + 0.5, torch.randn(400, 8, generator=generator)
    values, expected = kid_values(ours, real), kid(ours, real)
    assert values.mean() == pytest.approx(expected.value)
    assert stderr(values) == pytest.approx(expected.stderr, rel=0.1)


def test_the_gaussian_has_the_training_images_mean_and_covariance():
    rng = np.random.default_rng(0)
    train = (128 + rng.normal(size=(2000, 2)) @ rng.normal(0, 12, (2, 6))).round().astype(np.uint8)
    samples = 255 * PCA(train.reshape(-1, 1, 2, 3), 2, (1, 1)).sample(20_000, 0).flatten(1).numpy()
    assert samples.mean(0) == pytest.approx(train.mean(0), abs=0.5)
    assert np.cov(samples.T) == pytest.approx(np.cov(train.T), rel=0.05, abs=3)


def test_copies_are_told_from_new_images_and_from_blur(digits):
    def ratios(samples, images=digits):
        return {key: float(each[0]) for key, each in nearest_ratios(samples, images[1000:1200], images[:1000]).items()}

    new, copies = (ratios(0.95 * torch.from_numpy(digits[rows]) / 255) for rows in (slice(2000, 2200), slice(200)))
    assert new["nearest_ratio"] == pytest.approx(1, abs=0.1) and not is_copying(new)
    assert is_copying(copies)
    rng = np.random.default_rng(0)
    varied = (128 + rng.uniform(-1, 1, (1200, 1, 8, 8)) * rng.uniform(40, 127, (1200, 1, 1, 1))).astype(np.uint8)
    grey = ratios(torch.full((20, 1, 8, 8), 0.5), varied)
    assert grey["nearest_ratio"] < 0.7 and not is_copying(grey)
    rule = Rule(metric="sample_kid")
    assert rule.score(new | {"sample_kid": 90, "kl": 9}) < rule.score(copies | {"sample_kid": 1, "kl": 9})


@pytest.mark.parametrize(
    ("model", "ratio", "curve", "state", "param", "words"),
    [
        (30, 1.0, (31, 30), "healthy", "", "are near real images"),
        (30, 1.0, (40, 30), "healthy", "train.epochs", "are near real images"),
        (80, 1.0, (80, 80), "rough samples", "train.epochs", "a rough likeness"),
        (150, 1.0, (150, 150), "poor samples", "data.source", "expect blobs"),
        (250, 1.0, (250, 250), "worse than a baseline", "train.epochs", "expect blobs"),
        (3, 0.3, (3, 3), "copying", "data.source", "near copies"),
    ],
)
def test_a_model_of_samples_is_judged_by_them_and_not_by_its_bits(model, ratio, curve, state, param, words):
    held = {"neg_elbo": 900, "reconstruction": 800, "kl": 100, "active_units": 32, "images": 200}
    held |= {"sample_kid": model, "sample_kid_stderr": 2, "nearest_ratio": ratio, "nearest_split_ratio": ratio}
    beside = {"model_sample_kid": model, "difference_stderr": 3, "images": 200}
    metrics = {
        "protocol": {"shape": [3, 16, 16], "measure": "mass"},
        "selection": {"metric": "sample_kid"},
        "model": {"latent_units": 32, "sampler": "mixture"},
        "train": held | {"reconstruction": 400},
        "validation": held,
        "baselines": {
            "png": {"bits_per_dim": 4, "model_bits_per_dim": 6, "images": 200},
            "pca_gaussian": beside | {"sample_kid": 200, "components": 32},
            "real_images": beside | {"sample_kid": 0.4},
        },
    }
    epochs = [
        {"settled": True, "progress": at, "validation_sample_kid": y} for at, y in zip((0.75, 1), curve, strict=True)
    ]
    found = verdict(metrics, Record("", "", logged_params(small(objective__beta=4)), {}, curves=epochs))
    assert (found["state"], found["param"]) == (state, param)
    assert words in found["jobs"]["sample"] and "compress" not in found["jobs"]


def test_a_model_that_its_samples_select_is_reported_by_them(digits, digit_labels, here, feature_networks, monkeypatch):
    settings = "selection.rule=sample_kid", "model.sampler=mixture", "evaluate.kid_images=40", "data.pixels=levels"
    make_project(here, digits[:300, :, ::2, ::2], *settings, "train.epochs=1", labels=digit_labels[:300] % 3)
    monkeypatch.setattr("latentry.training.vae_plan.VALIDATION_SAMPLES", 20)
    stages("fetch", "validate", "prepare", "tune", "train")
    seen, forward = [], Dinov2._class_tokens
    monkeypatch.setattr(Dinov2, "_class_tokens", lambda self, x, side: seen.append(len(x)) or forward(self, x, side))
    monkeypatch.setattr("latentry.components.dinov2._tokens", {})
    printed = stages("evaluate", "report", "register")

    metrics, page = read(paths.METRICS), paths.PAGE.read_text()
    assert sum(seen) == 3 * 40 + metrics["validation"]["images"] + metrics["test"]["images"]  # each set once
    for prefix, split in (("", "validation"), ("test_", "test")):
        floor, gaussian = (metrics["baselines"][name] for name in ("real_images", "pca_gaussian"))
        assert (
            floor[f"{prefix}model_sample_kid"] == gaussian[f"{prefix}model_sample_kid"] == metrics[split]["sample_kid"]
        )
        assert abs(floor[f"{prefix}sample_kid"]) < 3 * floor[f"{prefix}sample_kid_stderr"]
    assert list(metrics["verdict"]["jobs"]) == ["reconstruct", "sample", "embed"]
    line = metrics["verdict"]["jobs"]["sample"]
    assert "KID to validation images" in line
    assert all(line.replace("'", "&#39;") in text.replace("'", "&#39;") for text in (printed, page))
    assert all(words in page for words in ("the sampler, mixture", "0, 1, 2, from left to right", "A plane through"))
    assert (
        page.index("</b>KID of samples (lower") < page.index("Images</h2>") and "</b>negative ELBO</span>" not in page
    )
    command("pull", paths.MODEL, "pulled")
    assert line in (here / "pulled/README.md").read_text()

    alone = latentry.evaluate(
        latentry.load(paths.MODEL),
        np.load(paths.PREPARED / "test.npy"),
        {"evaluate.metrics": ["sample_kid"], "evaluate.kid_images": 40},
    )
    assert alone["sample_kid"] == pytest.approx(metrics["test"]["sample_kid"], rel=1e-4)
