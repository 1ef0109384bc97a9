"""latentry.fit, latentry.evaluate and vae.save."""

import json
import shutil
import sys

import numpy as np
import pytest
import torch
from projects import REPOSITORY, TINY, make_project, read, shell, stages, weights

import latentry
from latentry.errors import UserError

CHANGES = {
    name: value if name == "model.network" else json.loads(value) for name, value in (s.split("=") for s in TINY[:5])
}


def test_fit_and_evaluate_give_what_the_pipeline_does(digits, digit_labels, here):
    make_project(here, digits[:400], labels=digit_labels[:400])
    stages("fetch", "validate", "prepare", "tune", "train", "evaluate")
    for images, labels in ((torch.from_numpy(digits[:400]) / 255, digit_labels[:400]), (here / "digits.npz", None)):
        latentry.fit(images, "quickstart", CHANGES, labels).save("mine")
        assert read("mine/config.json") == read("models/vae/config.json")
    assert read("mine/config.json")["weights_sha256"] == weights(here)
    vae, options = latentry.load("mine"), {"evaluate.nll_samples": 5}
    test = read("reports/metrics.json")["test"]
    without_labels = {key: value for key, value in test.items() if not key.startswith(("probe", "neighbour"))}
    assert latentry.evaluate(vae, np.load("data/prepared/test.npy"), options) == without_labels != test
    assert latentry.evaluate(vae, digits[:400], options, digit_labels[:400], split="test") == test
    seen = latentry.evaluate(vae, digits[:400], options)["seen_in_training"]
    assert seen == len(np.load("data/prepared/train.npy"))


def test_an_older_model_says_that_its_overlap_is_unknown(digits, capsys):
    vae = latentry.load(REPOSITORY / "tests/fixtures/format-2/categorical")
    assert latentry.evaluate(vae, digits[:4, :, :8, :12])["seen_in_training"] is None
    assert "is unknown" in capsys.readouterr().out


def test_the_example_imports_no_pipeline_library_and_writes_only_its_model(here):
    shutil.copy(REPOSITORY / "examples/train_from_python.py", here)
    code = "import runpy, sys; runpy.run_path('train_from_python.py'); print(*sys.modules)"
    (scratch := here / "scratch").mkdir()
    output = shell(here, sys.executable, "-c", code, TMPDIR=str(scratch), HOME=str(scratch))
    assert "Training" in output
    assert "Samples: (16, 1, 16, 16)" in output
    assert not {"mlflow", "ray", "dvc", "great_expectations"} & set(output.split())
    assert sorted(path.name for path in here.iterdir()) == ["discs", "scratch", "train_from_python.py"]
    assert list(scratch.iterdir()) == []


def test_auto_pixels_follow_the_images(digits):
    quick, grey = CHANGES | {"train.max_steps": 1}, np.random.default_rng(0).integers(40, 200, (60, 8, 8))
    assert latentry.fit(digits[:100], "quickstart", quick).pixels == "dynamic"
    assert latentry.fit(grey, "quickstart", quick).pixels == "levels"
    assert latentry.fit(grey, "quickstart", quick | {"data.pixels": "threshold"}).pixels == "threshold"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"params": {"train.epoch": 1}}, r"nearest is train\.epochs"),
        ({"params": {"epochs": 1}}, r"nearest is train\.epochs"),
        ({"params": {"train": {"epochs": 1}}}, "is a section"),
        ({"params": {"tune.trials": 3}}, "does not search"),
        ({"recipe": "foldr"}, "nearest is folder"),
        ({"labels": [1, 2]}, "for each image"),
        ({"images": np.ones((50, 4, 4), np.uint8)}, "all but black"),
        ({"params": {"train.init_from": "bsae"}}, "There is no folder bsae"),
        ({}, "at least 20 images"),
        ({"images": [np.zeros((4, 4)), np.zeros((5, 5))]}, "differ in size"),
    ],
)
def test_bad_input_is_refused(arguments, message, digits, here):
    with pytest.raises(UserError, match=message):
        latentry.fit(**{"images": digits[:5]} | arguments)
