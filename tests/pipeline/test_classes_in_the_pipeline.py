"""Conditional models of images whose class is their brightness, so that a sample shows which class it is."""

import contextlib
import re
import shutil
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import pytest
import torch
from PIL import Image
from projects import champion, latentry, make_project, read, refusal, set_params, stages

import latentry as package
from latentry.errors import UserError
from latentry.tracking import store

LEVELS = {"dark": 40, "grey": 128, "light": 216}
NAMES = np.array(list(LEVELS) * 100)
RNG = np.random.default_rng(0)
STRIPES = RNG.uniform(-30, 30, (len(NAMES), 1, 1)) * np.tile([1, -1], (8, 4))  # for the latent to hold
IMAGES = (RNG.normal(STRIPES, 2) + np.array([LEVELS[name] for name in NAMES])[:, None, None]).astype(np.uint8)
SETTINGS = ("model.conditional=true", "model.latent_size=2", "train.epochs=25", "train_2d.steps=2")
QUICK = {"evaluate.nll_samples": 2}


def brightness(file):
    """The name of the class that the middle of a grid's first image is nearest to."""
    levels = np.array(Image.open(file))
    mean = levels[2:50, 2:50].mean() if len(levels) > 8 else levels.mean()
    return min(LEVELS, key=lambda name: abs(LEVELS[name] - mean))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = make_project(tmp_path_factory.mktemp("classes"), IMAGES, *SETTINGS, labels=NAMES)
    with contextlib.chdir(folder):
        stages()
        latentry("promote", "digits/1", "--force")  # with so little left for its latent, it may count as collapsed
    return folder


@pytest.fixture
def project(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(folder := shutil.copytree(trained, tmp_path / "copy"))
    return folder


def test_the_report_and_the_card_show_the_classes(project):
    page, card = Path("reports/index.html").read_text(), champion(project).description
    assert "dark, grey, light, from left to right" in page
    assert "given the label" in page
    columns = np.array(Image.open("reports/figures/classes.png"))[2:50, 1:-1].reshape(48, 3, -1).mean((0, 2))
    assert columns == pytest.approx(list(LEVELS.values()), abs=30)
    exec(re.search(r"```python\n(.*?)```", card, re.DOTALL)[1], {})
    assert "`dark`, `grey`, `light`" in card


def test_commands_take_a_class(project):
    for name in LEVELS:
        latentry("sample", "--class", name)
        assert brightness("samples.png") == name
    latentry("interpolate", "--class", "light")
    assert brightness("interpolation.png") == "light"
    assert "dark, grey, light" in refusal("sample", "--class", "black")
    assert "--guidance" in refusal("sample", "--guidance", "3")
    assert "no classes" in refusal("sample", "models/vae-2d", "--class", "dark")


def test_a_sources_labels_are_used_by_name_from_encode_to_decode(project):
    np.savez("two.npz", images=IMAGES[[2, 1]], labels=NAMES[[2, 1]])
    np.save("bare.npy", IMAGES[:2])
    latentry("reconstruct", "models/vae", "two.npz")
    latentry("encode", "models/vae", "two.npz", "latents")
    latentry("decode", "models/vae", "latents", "own")
    latentry("decode", "models/vae", "latents", "changed", "--class", "dark")
    files = ("own/000000.png", "own/000001.png", "changed/000000.png")
    assert list(map(brightness, files)) == ["light", "grey", "dark"]
    for command in (("reconstruct", "models/vae", "bare.npy"), ("encode", "models/vae", "bare.npy", "bare")):
        assert "dark, grey, light" in refusal(*command)
        latentry(*command, "--class", "dark")
    Path("latents/labels.npy").unlink()
    assert "--class" in refusal("decode", "models/vae", "latents", "lost")


def test_the_served_model_takes_class_names(project):
    with store.connect():
        served = mlflow.pyfunc.load_model(champion(project).source)
    seeds = np.zeros((2, 1, 1, 1), np.float32)
    images = served.predict(seeds, params={"operation": "sample", "labels": ["light", "dark"]})
    assert 255 * images.mean((1, 2, 3)) == pytest.approx([216, 40], abs=30)
    assert served.predict(images[:1], params={"labels": ["light"]}).mean() == pytest.approx(216 / 255, abs=0.1)
    with pytest.raises(mlflow.MlflowException, match="dark, grey, light"):
        served.predict(images)


def test_evaluation_needs_the_right_labels(project):
    vae = package.load("models/vae")
    right, wrong = (package.evaluate(vae, IMAGES[1:3], QUICK, NAMES[rows])["neg_elbo"] for rows in ([1, 2], [2, 1]))
    assert right < wrong - 10
    with pytest.raises(UserError, match="dark, grey, light"):
        package.evaluate(vae, IMAGES[:2])


def test_nats_given_the_label_are_not_compared_with_plain_ones(project):
    shutil.copy("reports/metrics.json", "baseline.json")
    set_params(project, model__conditional=False, train__epochs=1)
    stages("train", "evaluate", "register")
    assert "conditional" not in read("reports/metrics.json")["protocol"]
    assert int(champion(project).version) == 1
    assert "conditional: True against None" in latentry("gate", status=2)
    assert "protocol differs" in latentry("gate", "--baseline", "digits@champion", status=2)
    assert "mass, given the label (other tables do not compare)" in latentry("runs")


def test_going_on_keeps_each_class_by_its_name(project):
    renamed = np.where(NAMES == "grey", "amber", NAMES)
    changes = {
        "train.init_from": "models/vae",
        "train.max_steps": 1,
        "train.learning_rate": 1e-9,
        "objective.losses": {},
    }
    parent, child = package.load("models/vae"), package.fit(IMAGES[:, ::-1], params=changes, labels=renamed)
    assert child.classes == ["amber", "dark", "light"]
    torch.testing.assert_close(child.sample(2, 0, labels=[1, 2]), parent.sample(2, 0, labels=[0, 2]))


def test_images_without_labels_are_refused():
    with pytest.raises(UserError, match="needs labels"):
        package.fit(IMAGES, params={"model.conditional": True, "objective.losses": {}})
