import contextlib
import re
import shutil
import tracemalloc
from collections import deque
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from projects import latentry as command
from projects import make_project, refusal, stages
from sklearn.metrics import roc_auc_score
from small import SMALL, small, stirred
from torch import distributions as D

import latentry
from latentry.anomaly import sources
from latentry.anomaly.sources import Scoring
from latentry.anomaly.statistics import explain, statistics
from latentry.components.likelihoods.base import Likelihood
from latentry.data.sources.array import source_from_array
from latentry.errors import UserError
from latentry.fileio import pixel_digest
from latentry.metrics.elbo import elbo
from latentry.models.build import initial_vae

NUMBERS = ["neg_elbo", "anomaly", "p_value"]


@pytest.fixture(scope="module")
def saved(digits, tmp_path_factory):
    latentry.fit(digits[:2500], "quickstart", SMALL).save(folder := tmp_path_factory.mktemp("model"))
    return folder


@pytest.fixture
def vae(saved):
    return latentry.load(saved)


def untrained(**changes):
    return initial_vae(small(**changes).model, (1, 12, 12), "levels", 0).eval()


def test_new_images_are_calibrated_and_strange_ones_are_flagged_in_both_directions(vae, digits):
    normal = latentry.score(vae, new := digits[-1000:])
    assert 0.02 < (normal.p_value < 0.05).mean() < 0.09
    assert normal.neg_elbo.mean() == pytest.approx(elbo(vae, {"images": new}).neg_elbo.mean(), rel=0.01)
    blank, inverted = latentry.score(vae, np.stack([0 * new[0], 255 - new[0]])).itertuples()
    assert blank.neg_elbo < normal.neg_elbo.median() < inverted.neg_elbo
    assert max(blank.p_value, inverted.p_value) < 0.01


def test_a_score_depends_on_the_image_alone(vae, digits):
    state, together = torch.get_rng_state(), latentry.score(vae.train(), digits[-600:])[NUMBERS].to_numpy()
    assert vae.training
    assert torch.equal(state, torch.get_rng_state())
    assert np.allclose(latentry.score(vae, torch.tensor(digits[-1:]) / 255)[NUMBERS], together[-1:], rtol=1e-4)
    assert np.allclose(latentry.score(vae, digits[-600:][::-7])[NUMBERS], together[::-7], rtol=1e-4)


def test_its_digests_are_those_of_the_data(vae, digits):
    turned = digits[:2].transpose(0, 1, 3, 2)
    assert statistics(vae, turned)["digest"].tolist() == [pixel_digest(image) for image in turned]


@pytest.mark.parametrize("changes", [{"model__hierarchy": 3}, {"model__network": "ladder", "model__width": 8}])
@pytest.mark.filterwarnings("ignore:invalid value")
def test_scores_are_finite_where_the_model_overflows(changes, digits):
    vae, images = stirred(untrained(**changes), 30), digits[:12, :, 8:20, 8:20]
    assert not np.isfinite(elbo(vae, {"images": images}).neg_elbo).all()
    assert np.isfinite(latentry.score(vae, images[:4], images[4:])[NUMBERS]).all(axis=None)


def test_a_likelihood_that_does_not_split_by_pixel_gets_a_map_of_its_error():
    class Joint(Likelihood):
        def forward(self, output):
            rows = D.MultivariateNormal(0 * output, torch.eye(12))
            return D.Independent(rows, 2)

    vae, image = untrained(), np.zeros((1, 1, 12, 12), np.uint8)
    vae.likelihood, image[..., 3, 5] = Joint(), 255
    vae.output = lambda z, labels=None: torch.zeros(1, 1, 1, 12, 12)
    outputs, nats, rows = explain(vae, image)
    assert rows["reconstruction term"] == pytest.approx(72 * np.log(2 * np.pi) + 0.5)
    assert nats.sum() == pytest.approx(float(outputs.distortion + outputs.sample.kl))
    assert nats.argmax() == 3 * 12 + 5


def test_a_conditional_model_needs_no_labels(digits, digit_labels):
    kept = np.flatnonzero(digit_labels[:1500] < 2)
    vae = latentry.fit(digits[kept], "quickstart", SMALL | {"model.conditional": True}, digit_labels[kept])
    images, labels = (rows[-300:][digit_labels[-300:] < 2] for rows in (digits, digit_labels))
    outputs, _, rows = explain(vae, images)
    assert (outputs.labels.numpy() == labels).mean() > 0.9
    shares = np.array(vae.known_classes.counts) / sum(vae.known_classes.counts)
    best = (outputs.distortion[0] + outputs.sample.kl).detach().numpy() - np.log(shares[outputs.labels])
    assert (np.abs(best - np.log(2) / 2 - rows["neg_elbo"]) < np.log(2) / 2 + 1e-3).all()
    assert np.allclose(latentry.score(vae, images[:3])[NUMBERS], latentry.score(vae, images)[NUMBERS][:3], rtol=1e-4)


def test_a_class_that_training_lacked_is_noticed_and_gets_an_auroc(digits, digit_labels, here):
    known = np.flatnonzero(digit_labels[:2500] < 4)
    latentry.fit(digits[known], "quickstart", SMALL | {"train.epochs": 10}, digit_labels[known]).save("model")
    new = 9000 + np.flatnonzero(digit_labels[9000:] < 5)
    np.savez("new.npz", images=digits[new], labels=digit_labels[new])
    said = command("score", "model", "new.npz")
    area = roc_auc_score(digit_labels[new] == 4, pd.read_csv("scores.csv").anomaly)
    assert f"AUROC {area:.3f} over images." in said
    assert area > 0.75


def test_the_command_gives_every_file_a_row_and_a_page_of_the_strangest(saved, vae, digits, here):
    (folder := here / "new").mkdir()
    for number, image in enumerate(digits[-30:, 0]):
        Image.fromarray(image).save(folder / f"{number:02}.png")
    Image.fromarray(255 - digits[-1, 0]).save(folder / "=SUM(1,2)<i>.png")
    (folder / "10-cut.png").write_bytes((folder / "10.png").read_bytes()[:60])
    assert "1 of the files could not be read" in command("score", saved, folder, "--out", "out/scores.csv")

    table, page = pd.read_csv("out/scores.csv"), Path("out/scores.html").read_text()
    assert list(table) == ["path", *NUMBERS, "status", "coverage"]
    assert table.path[[9, 10, 11, 31]].tolist() == ["09.png", "10-cut.png", "10.png", "./=SUM(1,2)<i>.png"]
    assert "\n10-cut.png,,,,damaged,\n" in Path("out/scores.csv").read_text()
    assert np.allclose(table.dropna()[NUMBERS][:30], latentry.score(vae, digits[-30:])[NUMBERS], rtol=1e-4)
    assert "1. =SUM(1,2)&lt;i&gt;.png" in page
    assert (page.count("<figure"), page.count("<i>")) == (12, 0)
    assert "<code>defects</code>" in page

    assert "0 of 1 images" in command("score", saved, folder / "00.png", "--out", "out/scores.csv")
    assert "None of the files" in refusal("score", saved, folder / "10-cut.png", "--out", "out/scores.csv")
    assert len(pd.read_csv("out/scores.csv")) == 1

    Path("out/scores.csv").write_text(annotated := Path("out/scores.csv").read_text().replace(",ok", ",ok: a scratch"))
    assert "already exists" in refusal("score", saved, folder, "--out", "out/scores.csv")
    assert Path("out/scores.csv").read_text() == annotated


@pytest.mark.parametrize("name", ["scores.csv", "scores.html"])
def test_the_command_replaces_no_file_of_the_users(name, saved, here):
    Path(name).write_text(mine := "checked,path,neg_elbo,anomaly,p_value,status\n")
    assert f"{name} already exists" in refusal("score", saved, "mnist-sample")
    assert Path(name).read_text() == mine
    assert "must end in .csv" in refusal("score", saved, "mnist-sample", "--out", "scores.html")


def test_a_model_without_a_reference_is_given_one_less_its_training_images(saved, vae, digits, here):
    (shutil.copytree(saved, here / "old") / "reference.npy").unlink()
    np.save("new.npy", digits[-5:])
    np.save("source.npy", digits[:300])
    assert "--reference" in refusal("score", "old", "new.npy")
    said = command("score", "old", "new.npy", "--reference", "source.npy")
    unseen = digits[:300][~np.isin(statistics(vae, digits[:300])["digest"], vae.trained_on)]
    assert f"trained on {300 - len(unseen)} of the reference images" in said
    assert f"Too few reference images ({len(unseen)})" in said
    assert np.allclose(pd.read_csv("scores.csv")[NUMBERS], latentry.score(vae, digits[-5:], unseen)[NUMBERS], rtol=1e-4)


def test_one_16_bit_image_does_not_set_the_range_of_another(vae, digits):
    deep = digits[-2:].astype(np.uint16) * np.array([16, 257], np.uint16)[:, None, None, None]
    assert latentry.score(vae, deep).anomaly[1] == pytest.approx(latentry.score(vae, digits[-1:]).anomaly[0], 1e-4)
    with pytest.raises(UserError, match="range is ambiguous"):
        latentry.score(vae, deep[:1])
    vae.about["bit_depth"] = 12
    assert latentry.score(vae, deep).anomaly[0] == pytest.approx(latentry.score(vae, deep[:1]).anomaly[0], 1e-4)


def test_every_flagged_file_is_on_the_page(saved, digits, here, monkeypatch):
    monkeypatch.setattr(sources, "MOST_KEPT", 20)
    np.save("new.npy", np.concatenate([digits[-100:], 255 - digits[-30:]]))
    said = command("score", saved, "new.npy", "--false-alarms", 0.1)
    table, page = pd.read_csv("scores.csv", dtype={"path": str}), Path("scores.html").read_text()
    flagged = table[table.p_value < 0.1].sort_values("anomaly", ascending=False).path.tolist()
    assert f"{len(flagged)} of 130 images are flagged (p_value < 0.1). If all were normal, about 13 would" in said
    assert re.findall(r"<b>\d+\. (.+)</b>", page) == flagged[:20]
    assert re.findall(r"<li>(.+) <span", page) == flagged[20:] != []
    assert "between 0 and 1" in refusal("score", saved, "new.npy", "--false-alarms", 5)


def save_wide(folder, images):
    folder.mkdir()
    for number, image in enumerate(images[:, 0]):
        Image.fromarray(np.pad(image, ((0, 0), (14, 14)))).save(folder / f"{number:02}.png")


def test_a_model_that_crops_says_so_and_sees_whole_images_beside_a_reference_of_their_shape(saved, vae, digits, here):
    save_wide(here / "normal", digits[-60:])
    save_wide(here / "new", digits[[-61, -61]])
    with Image.open("new/01.png") as image:
        image.paste(255, (0, 4, 10, 24))
        image.save("new/01.png")
    assert "saw only the centre of 2 images" in command("score", saved, "new", "--maps", "maps")
    table = pd.read_csv("scores.csv")
    assert (table.anomaly.nunique(), table.coverage.tolist()) == (1, [0.5, 0.5])
    assert "saw only the centre" in Path("scores.html").read_text()
    assert (
        np.isnan(np.load(here / "maps" / table["map"][1])).all(0).tolist() == [True] * 14 + [False] * 28 + [True] * 14
    )

    whole = latentry.score(vae, "new", "normal", maps=True)
    assert whole.coverage.tolist() == [1, 1]
    assert whole.p_value[1] < 0.05 < whole.p_value[0]
    assert whole["map"][1].mean(0).argmax() < 10


def test_memory_does_not_grow_with_the_source(vae, digits, monkeypatch):
    monkeypatch.setattr(sources, "MOST_KEPT", 20)

    def peak(count):
        scoring = Scoring(vae, source_from_array(digits[:count]), None)
        tracemalloc.start()
        deque(scoring.files(), 0)
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    assert peak(3100) < peak(1100) + 2000 * digits[0].size / 2


def test_the_report_finds_strays_that_cost_few_nats(digits, tmp_path):
    images = digits[:400].copy()
    for number in range(4):  # a short stroke
        images[100 * number + 50] = 0
        images[100 * number + 50, 0, 13:15, 12 + number : 15 + number] = 255
    make_project(tmp_path, images[:1], "train_2d.steps=1", "evaluate.nll_samples=1")
    np.savez(tmp_path / "digits.npz", train=images[:300], validation=images[300:], test=digits[-20:])
    with contextlib.chdir(tmp_path):
        stages("fetch", "validate", "prepare", "tune", "train", "train-2d", "evaluate", "report")
    validation, train = (tmp_path / "reports/index.html").read_text().split('<ol class="names">')[1:3]
    assert validation.startswith("<li>validation[50] ")
    assert all(f"train[{row}]" in "".join(train.split("<li>")[:5]) for row in (50, 150, 250))
