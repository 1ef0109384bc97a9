"""Each verdict on a real, tiny training, and its advice followed."""

import io
import math

import numpy as np
import pytest
from PIL import Image
from small import small, vae_run

from latentry.evaluation import baselines as module
from latentry.evaluation.baselines import baselines, codec_bits
from latentry.evaluation.comparisons import comparisons
from latentry.evaluation.selection import Rule
from latentry.evaluation.splits import HeldOut, bound_metrics
from latentry.evaluation.verdict import verdict
from latentry.metrics.elbo import elbo
from latentry.metrics.independent_pixels import independent_pixels
from latentry.metrics.pca import PCA
from latentry.record import Record, logged_params
from latentry.reporting.terminal import findings

DISTORTION = {"data__pixels": "levels", "model__likelihood": "gaussian", "selection__rule": "distortion"}


@pytest.fixture(scope="module")
def little(digits):
    """Shuffled digits of 14 x 14."""
    return digits[np.random.default_rng(0).permutation(len(digits))[:2000], :, ::2, ::2].copy()


@pytest.fixture(scope="module")
def smooth():
    """Colour images of 8 x 8 that have 12 degrees of freedom."""
    corners = np.random.default_rng(0).integers(0, 256, (1000, 2, 2, 3), np.uint8)
    enlarged = [Image.fromarray(one).resize((8, 8), Image.Resampling.BILINEAR) for one in corners]
    return np.stack(enlarged).transpose(0, 3, 1, 2).copy()


def judged(images, count=600, held=200, **changes):
    params, train, images = small(evaluate__elbo_samples=1, **changes), images[:count], images[-held:]
    run = vae_run(params, train, images)
    record = Record("", "", logged_params(params), {}, curves=list(run.epochs()))
    record.tags["length_param"] = run.length_param
    vae, nothing = run.vae, np.zeros(held, int)
    vae.trained_on, split = (
        np.zeros(0),
        HeldOut(vae, {"images": images, "digests": nothing, "contents": nothing}, params, selects=True),
    )
    metrics = {
        "protocol": {"shape": vae.shape, "measure": vae.likelihood.measure, "pixels": vae.pixels},
        "selection": {"kl_budget": Rule.of(params, vae.shape).kl_budget},
        "model": {"latent_units": vae.units},
        "train": bound_metrics(vae, elbo(vae, {"images": train[:200]})),
        "validation": split.metrics(),
        "baselines": baselines(train, split, split),
    }
    return metrics | {"verdict": verdict(metrics, record), "record": record, "split": split}


def said(metrics):
    return metrics["verdict"]["state"], metrics["verdict"]["param"]


def nats(metrics):
    return metrics["validation"]["neg_elbo"]


def test_a_falling_curve_is_told_and_a_longer_run_helps(little):
    before = judged(little, train__epochs=8)
    assert said(before) == ("healthy", "train.epochs")
    assert "beats independent pixels" in before["verdict"]["reason"] and "still falling" in before["verdict"]["reason"]
    assert nats(judged(little, train__epochs=16)) < nats(before) - 1

    assert list(before["verdict"]["jobs"]) == ["reconstruct", "sample", "embed", "compress"]
    assert "not scored" in before["verdict"]["jobs"]["sample"]
    assert before["verdict"]["jobs"]["compress"].startswith("Better than independent pixels on validation images")

    before["record"].tags["diverged"] = "Training diverged. Lower train.learning_rate."
    diverged = verdict(before, before["record"])
    assert (diverged["state"], diverged["advice"]) == ("diverged", "")
    assert diverged["reason"].startswith(before["record"].tags.pop("diverged"))

    before["record"].tags["length_param"] = "train.max_steps"
    assert verdict(before, before["record"])["advice"] == "Raise train.max_steps to train for longer."
    for epoch in before["record"].curves:
        epoch["validation_neg_elbo"] = 40 - epoch["progress"] / 10
    assert verdict(before, before["record"])["advice"] == ""
    for epoch in before["record"].curves:
        epoch["validation_neg_elbo"] = 80 - 40 * epoch["progress"]
    assert verdict(before, before["record"])["state"] == "undertrained"


def test_an_undertrained_model_gains_from_a_larger_budget():
    rng = np.random.default_rng(0)
    patterns = (255 * rng.integers(0, 2, (8, 1, 14, 14))).astype(np.uint8)[rng.integers(0, 8, 1000)]
    options = {"train__epochs": 500, "train__rate_schedule": "constant"}
    before, after = (judged(patterns, train__budget=budget, **options) for budget in (1.2, 3.6))
    assert said(before) == ("undertrained", "train.budget")
    assert after["verdict"]["state"] != "undertrained" and nats(after) < nats(before) - 1


@pytest.mark.parametrize(
    ("beta", "size", "state"), [(196, 8, "collapsed"), (0, 8, "worse than a baseline"), (0, 2, "barely regularised")]
)
def test_a_beta_of_1_helps(beta, size, state, little):
    before, after = (
        judged(little, train__epochs=8 if size > 2 else 24, model__latent_size=size, objective__beta=value)
        for value in (beta, 1)
    )
    assert said(before) == (state, "objective.beta")
    assert before["verdict"]["advice"].startswith("Lower" if beta else "Raise")
    assert after["verdict"]["state"] == "healthy" and nats(after) < nats(before)


def test_free_bits_revive_a_pixelcnns_latent(little):
    options = {"model__pixelcnn": 1, "model__pixelcnn_width": 8, "model__network": "mlp", "train__optimiser": "adam"}
    options |= {"objective__schedule": "constant", "train__epochs": 6}
    assert said(judged(little, **options)) == ("collapsed", "objective.free_bits")
    assert judged(little, objective__free_bits=0.5, **options)["verdict"]["state"] != "collapsed"


def test_weight_decay_and_images_help_against_overfitting(little):
    options = {"train__epochs": 100, "model__width": 96, "data__pixels": "threshold"}
    before, decayed = judged(little, 64, **options), judged(little, 64, train__weight_decay=1.5, **options)
    assert said(before) == ("overfitting", "train.weight_decay")
    assert said(decayed) == ("overfitting", "data.source")
    assert nats(judged(little, 256, **options | {"train__epochs": 25})) < nats(decayed) < nats(before)


def test_a_small_validation_split_is_inconclusive(little):
    assert said(judged(little, held=10, train__epochs=8)) == ("inconclusive", "data.source")


def test_a_model_that_loses_is_not_healthy_and_the_advice_narrows_the_gap(smooth):
    def behind(metrics):
        return -min(one.lead for one in comparisons(metrics) if one.metric == "bits_per_dim")

    options = {"data__pixels": "levels", "train__epochs": 12, "model__width": 16, "model__latent_size": 4}
    vector = judged(smooth, **options)
    assert vector["verdict"]["advice"].startswith("Set model.network to ladder")
    assert behind(ladder := judged(smooth, model__network="ladder", **options)) < behind(vector) - 1
    assert (
        "is for likelihoods" in ladder["verdict"]["jobs"]["sample"]
        and "`folder`" in ladder["verdict"]["jobs"]["sample"]
    )

    options = {"data__pixels": "levels", "train__epochs": 12, "model__skip": True}  # which a ladder does not take
    before = judged(smooth, model__latent_size=2, **options)
    assert said(before) == ("worse than a baseline", "model.latent_size")
    assert "loses to PNG" in before["verdict"]["reason"]
    assert behind(judged(smooth, model__latent_size=8, **options)) < behind(before) - 0.1


def test_an_autoencoder_is_judged_by_its_reconstructions_and_its_budget(little):
    options = DISTORTION | {"train__epochs": 20, "model__latent_size": 4, "objective__beta": 0.01}
    loose = judged(little, 1500, selection__kl_budget=1000, **options)
    assert loose["validation"]["kl"] / 4 > 3 and loose["verdict"]["state"] == "healthy"
    assert "model_bits_per_dim" not in loose["baselines"]["png"]  # a density

    budget = loose["selection"]["kl_budget"] = 0.8 * loose["validation"]["kl"]
    assert verdict(loose, loose["record"])["advice"] == "Raise objective.beta."
    assert judged(little, selection__kl_budget=budget, **options | {"objective__beta": 1})["validation"]["kl"] < budget


def test_an_autoencoder_that_loses_to_pca_catches_up_by_the_advice(little):
    options = DISTORTION | {"selection__kl_budget": 1000, "objective__beta": 0.01, "model__latent_size": 4}
    narrow = judged(little, 1500, train__epochs=20, model__width=3, **options)
    brief = judged(little, 1500, train__epochs=1, **options)
    assert said(brief) == ("worse than a baseline", "train.epochs")
    assert said(narrow) == ("worse than a baseline", "model.width")
    assert not comparisons(judged(little, 1500, train__epochs=20, **options))[-1].loses


def test_the_model_is_scored_on_the_baselines_subset(smooth, monkeypatch):
    monkeypatch.setattr(module, "MAX_SCORED_IMAGES", 50)
    metrics = judged(smooth, data__pixels="levels", train__epochs=1)
    some, png = smooth[-200::4], metrics["baselines"]["png"]
    assert (png["images"], png["bits_per_dim"]) == (50, codec_bits(some, "png").mean())
    expected = elbo(metrics["split"].vae, {"images": some}).neg_elbo.mean() / 192 / math.log(2)
    assert png["model_bits_per_dim"] == pytest.approx(expected)
    shown = findings(metrics | {"test": metrics["validation"]})
    assert f"validation {png['bits_per_dim']:.3f} (model {expected:.3f})" in "".join(shown)


def test_a_tie_is_no_loss_and_a_far_larger_latent_is_no_fair_win():
    def judged_beside_pca(model_psnr, active_units):
        held = {"neg_elbo": 90, "reconstruction": 60, "kl": 30, "neg_elbo_stderr": 1, "images": 100}
        pca = {"psnr": 20, "model_psnr": model_psnr, "difference_stderr": 0.1, "components": 256, "images": 100}
        metrics = {
            "protocol": {"shape": [3, 32, 32], "measure": "mass"},
            "selection": {},
            "model": {"latent_units": 6000},
            "train": held,
            "validation": held | {"active_units": active_units},
            "baselines": {"pca": pca},
        }
        return verdict(metrics, Record("", "", logged_params(small()), {})), comparisons(metrics)[0].outcome

    tie, outcome = judged_beside_pca(19.9, 256)
    assert (tie["state"], outcome) == ("healthy", "level: they differ by 0.10 ± 0.10")
    assert tie["jobs"]["reconstruct"].startswith("Level with 256-component PCA")
    assert judged_beside_pca(19.7, 256)[0]["state"] == "worse than a baseline"
    assert "beats 256-component PCA" in judged_beside_pca(30, 256)[0]["reason"]
    wide, _ = judged_beside_pca(30, 5587)
    assert (
        "beats" not in wide["reason"] and "keeps 5,587 values of an image, against 256" in wide["jobs"]["reconstruct"]
    )


def test_a_codecs_bits_are_those_of_its_file(smooth):
    Image.fromarray(smooth[0].transpose(1, 2, 0).copy()).save(file := io.BytesIO(), "webp", lossless=True)
    assert codec_bits(smooth[:1], "webp") == [8 * len(file.getvalue()) / 192]
    noise = np.random.default_rng(0).integers(0, 256, (2, 1, 64, 64), np.uint8)
    assert all(8 < codec_bits(noise, codec).mean() < 8.5 for codec in ("png", "webp"))


def test_pca_agrees_with_the_exact_decomposition(little):
    train, held = (x.reshape(len(x), -1) / 255 for x in (little[:1000], little[-100:]))
    basis = np.linalg.svd(train - train.mean(0), full_matrices=False).Vh[:16]
    exact = ((held - train.mean(0)) @ basis.T @ basis + train.mean(0)).clip(0, 1)
    expected = -10 * np.log10(((exact - held) ** 2).mean(1))
    assert PCA(little[:1000], 16).psnr(little[-100:]).mean() == pytest.approx(expected.mean(), abs=0.03)


@pytest.mark.parametrize("shape", [(3, 17, 23), (1, 2, 40), (3, 16, 16)])
def test_pca_in_patches_keeps_to_its_size_and_is_exact_with_every_component(shape):
    images = np.random.default_rng(0).integers(0, 256, (30, *shape), np.uint8)
    assert 50 < PCA(images, 100).components <= 100
    assert PCA(images, 4 * images[0].size).psnr(images).min() > 80


def test_independent_pixels_cost_their_entropy():
    images = np.array([[0, 0], [0, 255], [0, 255]], np.uint8).reshape(3, 1, 1, 2)
    expected = [-math.log(3.5 / 4) - math.log(chance / 4) for chance in (1.5, 2.5, 2.5)]
    assert independent_pixels(images, images, "threshold") == pytest.approx(expected)
