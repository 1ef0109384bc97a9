"""Search the default model by the quality of its samples, under the real Ray Tune."""

import hashlib
from collections import Counter

import pytest
from projects import REPOSITORY, make_project, read, shell, stages

from latentry.data.prepared import Prepared
from latentry.project import paths

pytestmark = pytest.mark.slow
# Ray's workers import a user's components, so importing this one puts the small networks in place there too.
STAND_INS = """
import hashlib
import os
from pathlib import Path

import timm
from conftest import _small_network

from latentry.components.dinov2 import Dinov2
from latentry.components.hub import HubNetwork
from latentry.components.priors.standard import Standard

timm.create_model, HubNetwork.folder = _small_network, lambda self: Path(self.name)


def noted(self, images, side, class_tokens=Dinov2._class_tokens):
    with open(os.environ["SEEN_BY_DINOV2"], "a") as file:
        for image in (images[:, :1] * 255).round().byte().numpy():
            print(os.getpid(), hashlib.sha256(image.tobytes()).hexdigest(), file=file)
    return class_tokens(self, images, side)


if not hasattr(Dinov2, "noted"):
    Dinov2._class_tokens, Dinov2.noted = noted, True


class Prior(Standard):
    pass
"""


def test_trials_are_ranked_by_their_samples_and_share_the_real_images_features(digits, here):
    toy = ("model.width=4", "train.max_steps=18", "train.batch_size=8", "data.size=12", "model.prior=stand_ins:Prior")
    search = ("model.latent_size=[4, 2, 8]", "objective.beta=[4, 1]", "tune.trials=auto", "tune.budget=1.2")
    make_project(here, digits[:160], *toy, *search, recipe="folder")
    stages("fetch", "validate", "prepare")
    (here / "stand_ins.py").write_text(STAND_INS)
    path = f"{REPOSITORY / 'src'}:{REPOSITORY / 'tests'}"
    shell(here, "latentry", "tune", PYTHONPATH=path, SEEN_BY_DINOV2=str(here / "seen.txt"))

    _, *trials = read(paths.TRIALS)
    assert {trial["status"] for trial in trials} == {"FINISHED"}
    assert {(round(trial["params"]["tune.share"], 2), len(trial["curves"])) for trial in trials} == {
        (0.09, 1),
        (0.27, 3),
    }
    assert {trial["params"]["selection.rule"] for trial in trials} == {"sample_kid"}
    assert all(trial["results"]["score"] == trial["results"]["validation_sample_kid"] for trial in trials)

    data = Prepared.open(paths.PREPARED)
    seen = [line.split() for line in (here / "seen.txt").read_text().splitlines()]
    train, validation = (
        {hashlib.sha256(x.tobytes()).hexdigest() for x in data.split(s)["images"]} for s in ("train", "validation")
    )
    assert Counter(digest for _, digest in seen if digest in train) == Counter(train)  # by the teacher, once in all
    assert set(Counter(tuple(row) for row in seen if row[1] in validation).values()) == {1}  # once in each worker
