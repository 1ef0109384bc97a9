import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from projects import REPOSITORY, all_runs, champion, read, refusal, set_params, stages, weights
from small import SMALL

import latentry
from latentry.config.recipes import recipe_params
from latentry.errors import UserError
from latentry.project import paths
from latentry.tracking.parent import _training_fingerprints

QUICK = {"train.epochs": 1, "train.batch_size": 64, "objective.losses": {}}
STILL = QUICK | {"train.learning_rate": 1e-9, "train.weight_decay": 0}
FEW_SAMPLES = {"evaluate.nll_samples": 1, "evaluate.elbo_samples": 1}


@pytest.fixture(scope="module")
def parent(digits, tmp_path_factory):
    latentry.fit(digits[:600], "quickstart", SMALL).save(folder := tmp_path_factory.mktemp("parent"))
    return folder


def stamps():
    stages("check")
    return {stage: (paths.FINGERPRINTS / stage).read_text() for stage in ("validate", "tune", "train", "train_2d")}


def test_fit_starts_at_the_parents_weights_whatever_the_recipe(parent, digits, tmp_path):
    before, images = latentry.load(parent), digits[-20:] / np.float32(255)
    child = latentry.fit(digits[600:900], params=STILL | {"train.init_from": parent})
    assert (child.pixels, child.latent_shape) == ("dynamic", (8,))
    assert np.allclose(child.reconstruct(images), before.reconstruct(images), atol=1e-4)

    child.save(tmp_path)
    grandchild = latentry.fit(digits[900:1200], params=QUICK | {"train.init_from": tmp_path})
    hashes = [read(folder / "config.json")["weights_sha256"] for folder in (tmp_path, parent)]
    assert grandchild.about["lineage"] == [{"weights_sha256": one} for one in hashes]
    assert latentry.evaluate(grandchild, digits[:600], FEW_SAMPLES)["seen_in_training"] == len(before.trained_on)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"model.latent_size": 9}, "has model.latent_size 8"),
        ({"data.pixels": "levels"}, "Set data.pixels to dynamic"),
        ({"data.size": 14}, r"Set data.size to \[28, 28\]"),
        ({"data.channels": 3}, "Set data.channels to 1"),
        ({"train.init_from": "no/such/folder"}, "train.init_from: There is no folder"),
        ({"train.init_from": REPOSITORY / "tests/fixtures/format-3/denoiser"}, "must be a VAE"),
    ],
)
def test_what_the_parent_does_not_fit_is_refused(changes, words, parent, digits):
    with pytest.raises(UserError, match=words):
        latentry.fit(digits[:100], params=QUICK | {"train.init_from": parent} | changes)


def test_a_convolutional_parent_goes_on_at_another_size(digits, tmp_path):
    brief = {"train.max_steps": 1, "train.batch_size": 4}
    latentry.fit(digits[:60], "ladder", brief | {"model.width": 4, "data.size": 12}).save(tmp_path)
    still = brief | {"train.learning_rate": 1e-9, "train.weight_decay": 0}  # the recipe's losses do not suit a ladder
    child = latentry.fit(digits[:60], params=still | {"train.init_from": tmp_path, "data.size": 16})
    assert child.shape == (1, 16, 16)
    pairs = zip(child.parameters(), latentry.load(tmp_path).parameters(), strict=True)
    assert all(ours.allclose(theirs, atol=1e-5) for ours, theirs in pairs)


def test_a_sampler_is_added_to_a_trained_model_without_training_it(project):
    before, nats = latentry.load(paths.MODEL), read(paths.METRICS)["validation"]["neg_elbo"]
    set_params(project, train__init_from="models/vae", train__epochs=0, model__sampler="mixture")
    stages("check", "train", "evaluate", "report", "register")
    after = latentry.load(paths.MODEL)
    assert all(torch.equal(weight, after.state_dict()[name]) for name, weight in before.state_dict().items())
    assert read(paths.METRICS)["validation"]["neg_elbo"] == pytest.approx(nats)
    assert after.about["model"]["sampler"] == "mixture"
    assert not torch.allclose(after.sample(4, seed=0), before.sample(4, seed=0))

    unchanged = {"train.init_from": paths.MODEL, "train.epochs": 0}
    assert latentry.fit("digits.npz", params=unchanged).about["model"]["sampler"] == "mixture"
    plain = latentry.fit("digits.npz", params=unchanged | {"model.sampler": "prior"})
    assert torch.allclose(plain.sample(4, seed=0), before.sample(4, seed=0))


def test_an_older_parents_images_are_unknown(digits, capsys):
    older = REPOSITORY / "tests/fixtures/format-1/mlp"
    assert latentry.fit(digits[:100], params=QUICK | {"train.init_from": older}).trained_on is None
    assert "is unknown" in "".join(capsys.readouterr())


def test_a_parents_code_runs_only_if_params_name_it(parent, digits, here):
    (here / "their_prior.py").write_text("open('imported', 'w').close()")
    config = shutil.copytree(parent, here / "theirs") / "config.json"
    config.write_text(config.read_text().replace('"standard"', '"their_prior:Prior"'))
    with pytest.raises(UserError, match="would import and run 'their_prior:Prior'"):
        latentry.fit(digits[:100], params={"train.init_from": "theirs"})
    assert not (here / "imported").exists()


@pytest.mark.parametrize("name", ["digits@champion", "models/vae"])
def test_a_project_goes_on_from_its_own_model_once(name, project):
    first, earlier = weights(project), read(paths.METRICS)["validation"]["neg_elbo"]
    set_params(project, train__init_from=name, model__latent_size=5)
    before = stamps()
    shutil.rmtree(paths.MODEL)  # as DVC does
    assert stamps() == before
    assert "model.latent_size 5 -> 24" in stages("train", "evaluate", "register")
    second = weights(project)
    assert read(paths.METRICS)["validation"]["neg_elbo"] < earlier
    assert (champion(project).tags["weights_sha256"], champion(project).tags["parent_weights_sha256"]) == (
        second,
        first,
    )
    assert first in [run.data.tags.get("parent_weights_sha256") for run in all_runs(project)]
    assert str(project) not in (paths.MODEL / "config.json").read_text()

    shutil.rmtree(paths.CHECKPOINTS / "parents")  # as in a clone
    (paths.CHECKPOINTS / "parent.json").unlink()
    for folder in paths.CHECKPOINTS.glob("train-*/"):
        shutil.rmtree(folder)
    assert stamps() == before
    stages("train")
    assert weights(project) == second

    set_params(project, seed=1)
    assert {stage for stage, stamp in stamps().items() if stamp != before[stage]} == {"validate", "tune", "train"}
    assert read(paths.CHECKPOINTS / "parent.json")["origin"]["weights_sha256"] == second


def test_held_out_images_that_the_parent_saw_are_left_out(project, digits):
    held = {split: np.load(paths.PREPARED / f"{split}.npy") for split in ("validation", "test")}
    set_params(project, train__init_from="theirs")

    def parent_trained_on(images):
        np.savez("theirs.npz", x_train=images, x_val=digits[-20:], x_test=digits[-40:-20])
        latentry.fit("theirs.npz", "quickstart", SMALL | QUICK).save("theirs")
        return stamps()["train"]

    before = parent_trained_on(held["validation"])
    assert "trained on every validation image" in refusal("validate")
    assert parent_trained_on(np.concatenate([held["validation"][:10], held["test"][:15]])) != before
    assert "trained on 25 of the held-out images" in stages("validate", "prepare", "train", "evaluate")
    metrics = read(paths.METRICS)
    assert np.array_equal(np.load(paths.PREPARED / "test.npy"), held["test"][15:])
    assert metrics["validation"]["images"] == len(held["validation"]) - 10
    assert metrics["validation"]["seen_in_training"] == metrics["test"]["seen_in_training"] == 0
    manifest = pd.read_csv(paths.MANIFEST)
    assert list(manifest["index"][manifest["split"] == "test"]) == list(range(metrics["test"]["images"]))


def test_a_lineage_from_release_0_3_still_matches_its_params():
    """If it did not, an upgraded project that goes on from its own model would train again, from its own result."""
    options = {
        "model.width": 32,
        "model.blocks": 2,
        "model.pixel_scale": None,
        "model.pixel_modes": None,
        "model.downsample": 4,
        "model.architecture": "small",
        "model.pixelcnn_width": 32,
        "model.classes": 16,
        "model.pseudo_inputs": 100,
        "model.flow_steps": 2,
        "model.latent_width": 128,
        "objective.lpips_start": 0.0,
        "objective.lpips_depth": 5,
        "objective.patchgan_start": 0.8,
        "objective.patchgan_width": 32,
        "objective.patchgan_layers": 2,
    }
    params = recipe_params("quickstart", options | {"selection.rule": "elbo"})
    assert _training_fingerprints(params)[1] == "c5b8a9920f881b44"
