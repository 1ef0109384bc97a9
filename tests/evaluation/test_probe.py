"""Embeddings: the linear probe, its baseline, its use as the selection rule, and the Parquet table."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from projects import latentry, make_project, read, refusal, set_params, stages
from small import small, split_of

import latentry as package
from latentry.config.check import check_params
from latentry.errors import UserError
from latentry.metrics import probe
from latentry.metrics.probe import Probe, can_probe, fit_classifier
from latentry.models.build import initial_vae
from latentry.models.embedding import embedding
from latentry.project import paths
from latentry.reporting.terminal import findings


def test_the_classifier_finds_a_class_in_a_feature_of_any_scale():
    rng = np.random.default_rng(0)
    labels = np.arange(400) % 2
    x = rng.normal(size=(400, 5)) * [100, 100, 100, 100, 0.2] + np.outer(labels, [0, 0, 0, 0, 2])
    assert (fit_classifier(x[:300], labels[:300]).predict(x[300:]) == labels[300:]).all()
    assert fit_classifier(np.eye(2), np.array([3, 7])).predict(np.eye(2)).tolist() == [3, 7]


def test_the_nearest_neighbour_tells_classes_that_no_line_can():
    images = np.random.default_rng(0).integers(0, 2, (200, 1, 1, 2), np.uint8) * 255
    split = split_of(images, (images[:, 0, 0, 0] != images[:, 0, 0, 1]).astype(int))
    linear, neighbour = Probe.of_pca(2, split).correct(split)
    assert linear.mean() < 0.85 and neighbour.mean() == 1


def test_pca_sees_a_class_only_with_the_component_that_holds_it():
    """The first pixel is loud noise, the second has the class, and the others never change."""
    rng = np.random.default_rng(0)
    labels, images = rng.choice([2, 5], 600), np.zeros((600, 1, 2, 2), np.uint8)
    images[:, 0, 0, 0], images[:, 0, 0, 1] = rng.integers(0, 256, 600), 4 * labels
    labels[-2:] = -1, 3  # no label, and a class that training lacks
    one, two, all_four = (
        Probe.of_pca(size, split_of(images[:400], labels[:400])).correct(split_of(images[400:], labels[400:]))[0]
        for size in (1, 2, 9)
    )
    assert len(one) == 198
    assert one.mean() < 0.6 < two.mean() == all_four.mean() == 1


def test_a_probe_needs_two_classes_and_keeps_the_commonest(monkeypatch):
    assert not can_probe(np.array([0, 0, -1]), np.array([0]))
    assert not can_probe(np.array([0, 1]), np.array([-1, 2]))
    monkeypatch.setattr(probe, "MOST_CLASSES", 2)
    assert probe.probed_classes(np.array([0, 1, 1, 2, 2, 2, -1, -1, -1])).tolist() == [1, 2]


@pytest.mark.parametrize(
    ("network", "latent_size", "shape", "size"),
    [
        ("mlp", 300, (1, 8, 8), 300),
        ("ladder", 16, (3, 16, 16), 256),
        ("conv-grid", 4, (1, 16, 16), 4 * 4 * 4),
        ("conv-grid", 8, (1, 32, 128), 8 * 2 * 16),
        ("conv-grid", 128, (1, 64, 4), 128 * 2),
    ],
)
def test_an_embedding_is_short_and_the_probe_has_at_most_256_dimensions(network, latent_size, shape, size):
    model = small(model__network=network, model__latent_size=latent_size, model__width=4).model
    vae = initial_vae(model, shape, "levels", 0).eval()
    assert embedding(vae, torch.ones(2, *vae.latent_shape)).equal(torch.ones(2, size))
    if size > 256:
        images = np.random.default_rng(0).integers(0, 256, (300, *shape), np.uint8)
        assert Probe.of_latents(vae, split_of(images, np.arange(300) % 2)).dimensions == 256


def test_the_probe_is_shown_beside_pca_and_leaves_the_verdict_alone(finished):
    metrics = read(finished / paths.METRICS)
    pca, accuracy = metrics["baselines"]["pca_probe"], metrics["test"]["probe_accuracy"]
    assert pca["components"] == metrics["probe"]["dimensions"] == metrics["model"]["latent_units"]
    assert metrics["probe"]["training_images"] == len(np.load(finished / paths.PREPARED / "train-labels.npy"))
    assert pca["test_model_probe_accuracy"] == accuracy > 0.3
    assert pca["test_probe_accuracy"] > 0.6
    assert f"test {pca['test_probe_accuracy']:.1%} (model {accuracy:.1%})" in "".join(findings(metrics))
    assert f"<td>{accuracy:.1%} ± " in (finished / paths.PAGE).read_text()
    assert pca["test_model_neighbour_accuracy"] == metrics["test"]["neighbour_accuracy"] > 0.3
    assert pca["test_neighbour_accuracy"] > 0.6
    assert "probe" not in metrics["verdict"]["reason"]


def test_the_probe_keeps_the_epoch_promotes_and_gates(digits, digit_labels, here):
    images, labels = digits[:400, :, ::2, ::2], digit_labels[:400]
    settings = "objective.schedule=constant", "objective.beta=0", "train.precision=bfloat16"
    make_project(here, images, "selection.rule=probe_accuracy", *settings)
    stages("fetch", "validate", "prepare", "tune")
    assert "probe_accuracy needs labels" in refusal("train")

    np.savez("digits.npz", images=images, labels=labels)
    stages("fetch", "validate", "prepare", "train", "evaluate", "register")
    first = read(paths.METRICS)
    curve = [epoch["validation_probe_accuracy"] for epoch in read(paths.TRAINING)["curves"]]
    assert first["validation"]["probe_accuracy"] == max(curve)
    assert next(iter(first["verdict"]["jobs"])) == "embed"
    shutil.copy(paths.METRICS, "baseline.json")

    # The same images with labels that mean nothing: the champion's recorded accuracy no longer holds.
    np.savez("digits.npz", images=images, labels=np.random.default_rng(0).permutation(labels))
    set_params(here, seed=1, train__batch_size=8, train__epochs=1)
    said = stages("fetch", "validate", "prepare", "train", "evaluate", "register")
    assert read(paths.METRICS)["validation"]["probe_accuracy"] < 0.3 < max(curve)
    assert "version 1 (probe_accuracy" in said
    assert f"probe_accuracy {max(curve):.4g}" not in said
    assert "labels have changed" in latentry("gate", status=2)


def test_a_conditional_model_has_no_probe(digits, digit_labels):
    images, labels = digits[:100, :, ::4, ::4], digit_labels[:100] % 2
    vae = package.fit(
        images,
        "quickstart",
        params={"model.network": "mlp", "model.conditional": True, "train.max_steps": 1},
        labels=labels,
    )
    assert "probe_accuracy" not in package.evaluate(vae, images, {"evaluate.nll_samples": 1}, labels)
    with pytest.raises(UserError, match="gives the encoder the class"):
        check_params(small(model__conditional=True, selection__rule="probe_accuracy"))


def test_the_table_has_each_readable_images_path_label_and_embedding(finished, digits, here):
    names, images = ["=cat/a.png", "=cat/c.png", "dog/é.png"], digits[:3] > 127
    for name, image in zip(names, images, strict=True):
        (path := here / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[0]).save(path)
    (here / "in/=cat/b.png").touch()
    latentry("encode", finished / paths.MODEL, "in", "z", "--parquet")
    table = pd.read_parquet("z/embeddings.parquet")
    assert table[["path", "label"]].to_dict("list") == {"path": names, "label": ["=cat", "=cat", "dog"]}
    centres = package.load(finished / paths.MODEL).encode(images.astype(np.float32)).centre.detach()
    assert np.allclose(np.stack(table["embedding"]), centres, atol=1e-5)
    latentry("encode", finished / paths.MODEL, "in/dog", "unlabelled", "--parquet")
    assert pd.read_parquet("unlabelled/embeddings.parquet")["label"].isna().tolist() == [True]
