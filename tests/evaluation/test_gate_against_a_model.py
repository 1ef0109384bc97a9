import json
import shutil
from pathlib import Path

import numpy as np
from projects import REPOSITORY, latentry, read, set_params, stages
from scipy import stats

import latentry as package
from latentry.config.schema import Evaluate
from latentry.metrics.elbo import elbo

NEW_DATA = ("fetch", "validate", "prepare", "train")


def gate(baseline, status, *more):
    return latentry("gate", "--baseline", baseline, *more, status=status)


def test_new_images_are_judged_by_the_paired_difference_on_those_that_neither_trained_on(project, digits):
    latentry("gate", "--accept")
    shutil.copytree("models/vae", "first")
    seen, unseen = np.load("data/prepared/train.npy")[:100], digits[2000:2040]
    np.savez("split.npz", train=digits[1000:1600], val=np.concatenate([seen, unseen]), test=digits[3000:3020])
    set_params(project, data__source="split.npz", train__epochs=6)
    stages(*NEW_DATA, "evaluate")
    assert "--baseline NAME@champion" in latentry("gate", status=2)

    output = gate("digits@champion", 0)
    old, new = (
        elbo(package.load(name), {"images": unseen}, Evaluate().elbo_samples).neg_elbo
        for name in ("first", "models/vae")
    )
    low, high = stats.ttest_rel(new, old).confidence_interval()
    assert f"| {old.mean():.2f} | {new.mean():.2f} | {(new - old).mean():+.2f} | {low:+.2f} to {high:+.2f} |" in output
    assert "digits version 1. Both were scored on the same 40 validation images. Left out: 100" in output
    assert gate("first", 0) == output.replace("digits version 1", "first")
    reverse = gate("models/vae", 1, "--candidate", "digits/1")
    assert f"Negative ELBO rose by {(old - new).mean():.2f} nats" in reverse and "Left out: 100" in reverse
    gate("models/vae", 0, "--candidate", "first", "--tolerance", 1000)

    Path("first/trained_on.npy").unlink()  # as in a folder of release 0.2.0
    assert "does not record its training images" in gate("first", 2)
    np.savez("split.npz", train=digits[1000:1600], val=np.concatenate([seen, unseen[:9]]), test=digits[3000:3020])
    stages(*NEW_DATA[:-1])
    assert "trained on other images" in gate("digits@champion", 2)
    assert "trained on 100 of the 109" in gate("digits@champion", 2, "--candidate", "models/vae")


def test_a_model_is_never_passed_against_itself_and_a_missing_baseline_exits_2(project):
    for baseline in ("digits@champion", "models:/digits/1", "models/vae"):
        assert "weights are identical" in gate(baseline, 2)
    assert "gate: identical weights" in gate("digits@champion", 0, "--allow-identical")
    assert "the candidate itself" in gate("reports/metrics.json", 2)
    latentry("gate", "--accept")
    assert "weights are identical" in latentry("gate")
    for baseline, words in {
        "digits@live": "no alias or version live",
        "other@champion": "No model is registered",
        "models/vea": "no baseline at",
        "reports": "not a saved model",
    }.items():
        assert words in gate(baseline, 2)
    assert "is a model too" in gate("digits/1", 2, "--candidate", "reports/metrics.json")
    gate("digits@champion", 2, "--accept")
    assert not Path("digits@champion").exists()
    Path("mlflow.db").unlink()
    assert "no MLflow store" in gate("digits@champion", 2)


def test_a_candidate_that_already_is_the_champion_meets_the_previous_one(project):
    set_params(project, train__epochs=6)
    assert "new champion" in stages("train", "evaluate", "register")
    assert "Baseline: digits version 1, which was digits@champion before" in gate("digits@champion", 0)
    assert "weights are identical" in gate("digits/2", 2)
    set_params(project, train__epochs=3)
    latentry("train")
    latentry("promote", "digits/1", "--force")
    assert "Baseline: digits version 2" in gate("models:/digits@champion", 1)


def test_results_that_the_project_has_moved_on_from_are_neither_judged_nor_accepted(project, digits):
    latentry("gate", "--accept")
    accepted, params = read("baseline.json"), Path("params.yaml").read_text()

    def refused(words):
        assert words in latentry("gate", status=2) and words in latentry("gate", "--accept", status=2)
        assert read("baseline.json") == accepted

    for changes, words in [
        ({"objective__beta": 100}, "objective.beta 1.0, and params.yaml now has 100.0"),
        ({"tune__trials": 2}, "tune.trials 0"),
        ({"evaluate__elbo_samples": 2}, "evaluate params have changed"),
    ]:
        set_params(project, **changes)
        refused(words)
        Path("params.yaml").write_text(params)
    latentry("gate")
    set_params(project, objective__beta=100)
    assert "objective.beta" in gate("digits@champion", 2, "--allow-identical")
    latentry("train")
    refused("describes other weights")
    np.savez("digits.npz", images=digits[:100])
    refused("changed since the images were fetched")
    stages(*NEW_DATA[:-1])
    refused("trained on other images")


def test_the_registered_baselines_protocol_rule_and_seed_noise_decide(project):
    metrics = read("reports/metrics.json") | {"seed_noise": {"metric": "neg_elbo", "std": 20.0, "seeds": 5}}
    Path("reports/metrics.json").write_text(json.dumps(metrics))
    latentry("register")
    set_params(project, train__epochs=2)
    latentry("train")
    assert "Tolerance: 60.30, from the baseline's seed noise" in gate("digits@champion", 0)
    set_params(project, selection__rule="distortion", selection__kl_budget=1000)
    assert "selected by the least validation negative ELBO" in gate("digits@champion", 2, "--candidate", "models/vae")
    set_params(project, selection__rule="elbo", selection__kl_budget=None, data__pixels="threshold")
    latentry("train")
    assert "pixels: dynamic against threshold" in gate("digits@champion", 2)


def test_a_baseline_with_a_users_component_needs_trust(project, digits, monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY / "examples")
    params = {"model.prior": "mixture_prior:Mixture", "model.network": "mlp", "model.width": 32, "train.epochs": 8}
    package.fit(digits[5000:5400], "quickstart", params | {"train.batch_size": 16}).save("theirs")
    assert "--trust" in gate("theirs", 2)
    assert "Baseline: theirs" in gate("theirs", 0, "--trust", "--tolerance", 1000)
