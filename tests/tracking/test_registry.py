import json
import shutil
import sqlite3
import sys
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import numpy as np
import pytest
import torch
from projects import all_runs, champion, latentry, read, refusal, set_params, shell, stages, weights

import latentry as package
from latentry.config.schema import Evaluate
from latentry.metrics.elbo import elbo
from latentry.tracking import store
from latentry.tracking.registry import Registry
from latentry.tracking.store_address import sqlite_uri

RETRAIN = ("train", "evaluate", "register")
NEW_DATA = ("fetch", "validate", "prepare", *RETRAIN)
COLLAPSE = {"objective__beta": 1000, "train__epochs": 6}
SAMPLES = Evaluate().elbo_samples


def retrain(project, **changes):
    set_params(project, **changes)
    return stages(*RETRAIN)


def holder(project):
    return int(champion(project).version)


def chosen():
    return tuple(read("models/registered.json")[key] for key in ("version", "champion", "best"))


def lose_files(number):
    with store.connect() as client:
        shutil.rmtree(Path(url2pathname(urlsplit(client.get_model_version("digits", number).source).path)))


def test_the_champion_moves_only_to_a_better_model(project):
    first = weights(project)
    assert "The champion stays version 1" in retrain(project, train__epochs=1)
    assert "It is the new champion" in retrain(project, train__epochs=6)
    assert "Nothing new to register: these weights are digits version 1" in retrain(project, train__epochs=3)
    assert (holder(project), weights(project)) == (3, first)
    table = latentry("runs").splitlines()
    assert table[4].endswith("v3 @champion")
    assert table[-1].endswith("v2")


def test_a_move_that_undoes_another_machines_leaves_the_better_model_as_champion(project, monkeypatch):
    retrain(project, train__epochs=9)
    before = Registry.holder
    # Version 2 took the alias just after this machine read it.
    stale = iter([lambda registry, alias: registry.client.get_model_version("digits", "1")])
    monkeypatch.setattr(Registry, "holder", lambda registry, alias: next(stale, before)(registry, alias))
    assert "The champion is version 2, which is better still" in retrain(project, train__epochs=6)
    assert holder(project) == 2


def test_promotion_by_hand(project):
    retrain(project, train__epochs=6)
    assert "is worse than version 2" in refusal("promote", "digits/1")
    assert "cannot be an alias" in refusal("promote", "digits/1", "--alias", "latest")
    assert "It has: @champion, /2, /1" in refusal("promote", "digits/7")
    assert "digits@live is version 2" in latentry("promote", "digits@champion", "--alias", "live")
    assert "back at version 1" in latentry("promote", "digits", "--rollback")
    assert "chosen by hand" in latentry("register")
    assert "no earlier version" in refusal("promote", "digits", "--rollback")
    latentry("promote", "digits/2")
    latentry("promote", "digits/1", "--force")
    assert holder(project) == 1
    assert "new champion" in retrain(project, train__epochs=5)


def test_a_changed_selection_rule_moves_nothing_until_it_is_forced(project):
    output = retrain(project, train__epochs=6, selection__rule="distortion", selection__kl_budget=1000)
    assert "stays version 1, which cannot be compared with it: it was selected by the least validation neg" in output
    assert chosen() == (2, 1, 2)
    assert "different rules" in refusal("promote", "digits/2")
    latentry("promote", "digits/2", "--force")
    assert "stays version 2 (reconstruction" in retrain(project, train__epochs=4)
    assert chosen() == (3, 2, 2)


ERROR = """
import torch

class Error(torch.nn.Module):
    higher_is_better = False

    def forward(self, images, reconstructions):
        return (images - reconstructions).square().flatten(1).{}(1)
"""


def test_scores_of_a_metrics_earlier_code_are_never_compared_with_todays(project):
    Path("squared.py").write_text(ERROR.format("mean"))
    retrain(project, registry__name="own", selection__rule="squared:Error", train__epochs=2)
    assert "new champion" in retrain(project, train__epochs=4)
    latentry("gate", "--accept")
    Path("squared.py").write_text(ERROR.format("sum"))
    assert "your code has changed" in refusal("register")
    assert "Your code" in latentry("gate", status=2)
    assert "scored again" in retrain(project, train__epochs=7)
    assert chosen() == (3, 3, 3)
    assert "labels or code" in refusal("promote", "own/1")
    assert "is worse than version 3" in refusal("promote", "own/2")
    assert "code or the labels have changed" in latentry("gate", status=2)


def test_scores_of_a_probe_on_earlier_labels_are_never_compared_with_todays(project, digits, digit_labels):
    retrain(project, registry__name="own", selection__rule="probe_accuracy", train__epochs=5)
    retrain(project, train__epochs=4)
    loser = 3 - read("models/registered.json")["champion"]
    np.savez("digits.npz", images=digits[:600], labels=np.random.default_rng(0).permutation(digit_labels[:600]))
    set_params(project, seed=1)
    assert "scored again" in stages(*NEW_DATA)
    assert "labels or code" in refusal("promote", f"own/{loser}")  # whose accuracy on the true labels is far higher


def test_a_model_selected_by_its_samples_is_ranked_with_its_copying_and_gated_on_its_nats(project, feature_networks):
    retrain(project, registry__name="own", selection__rule="sample_kid", train__epochs=4)
    (stored,) = (text for tag, text in champion(project, "own").tags.items() if ".scores." in tag)
    assert {"sample_kid", "nearest_ratio"} <= json.loads(stored).keys()
    latentry("gate", "--accept")
    retrain(project, train__epochs=2)
    for baseline in ("baseline.json", "own/1"):
        assert "Negative ELBO rose" in latentry("gate", "--baseline", baseline, "--tolerance", 1e6, status=1)


def test_a_dvc_experiment_moves_no_alias_on_a_shared_store_then_or_later(project, tmp_path, monkeypatch):
    monkeypatch.setenv("DVC_EXP_NAME", "bold-idea")
    assert "It is the new champion" in retrain(project, train__epochs=4)  # working alone
    assert "bold-idea" in latentry("runs")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", sqlite_uri(Path(shutil.copy("mlflow.db", tmp_path))))
    output = retrain(project, train__epochs=9)
    assert "It would be the new champion" in output and output.count("latentry promote digits/3\n") == 1
    assert chosen() == (3, 2, 3)
    monkeypatch.delenv("DVC_EXP_NAME")
    retrain(project, train__epochs=6)
    assert chosen() == (4, 4, 4)
    assert "is version 3" in latentry("promote", "digits/3")


def test_registry_promote_can_hold_every_alias_or_let_an_experiment_move_it(project, tmp_path, monkeypatch):
    assert "registry.promote is never" in retrain(project, train__epochs=6, registry__promote="never")
    assert holder(project) == 1
    monkeypatch.setenv("DVC_EXP_NAME", "bold-idea")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", sqlite_uri(Path(shutil.copy("mlflow.db", tmp_path))))
    set_params(project, registry__promote="always")
    assert "It is the new champion" in latentry("register")


def test_a_run_records_its_user_and_a_card_says_if_its_params_were_not_committed(project):
    assert "not committed" not in champion(project).description
    shell(project, "git", "config", "user.name", "A Colleague")
    retrain(project, train__epochs=6)
    assert "not committed" in champion(project).description
    assert "A Colleague" in next(line for line in latentry("runs").splitlines() if "@champion" in line)


def test_new_images_have_the_champion_scored_again(project, digits):
    np.savez("digits.npz", images=digits[:700])
    set_params(project, train__epochs=2)
    assert "stays version 1" in (output := stages(*NEW_DATA))
    assert "scored again on the new validation images" in output
    assert "other tables do not compare" in latentry("runs")


def test_a_champion_that_trained_on_some_validation_images_is_compared_on_the_rest(project, digits):
    seen, unseen = np.load("data/prepared/train.npy")[:100], digits[2000:2030]
    first = package.load("models/vae")
    np.savez("split.npz", train=digits[1000:1600], val=np.concatenate([seen, unseen]), test=digits[3000:3020])
    set_params(project, data__source="split.npz", train__epochs=6)
    output = stages(*NEW_DATA)
    theirs, ours = (
        elbo(vae, {"images": unseen}, SAMPLES).neg_elbo.mean() for vae in (first, package.load("models/vae"))
    )
    assert f"{ours:.2f} beats version 1 (negative ELBO {theirs:.2f}, on the 30 validation images that it" in output
    assert "is worse than version 2" in refusal("promote", "digits/1")
    latentry("promote", "digits", "--rollback")
    assert "chosen by hand" in latentry("register")


def test_a_champion_that_trained_on_all_the_validation_images_stays(project, digits):
    np.savez("split.npz", train=digits[1000:1300], val=np.load("data/prepared/train.npy")[:50])
    set_params(project, data__source="split.npz", train__epochs=6)
    assert "cannot be compared with it: it was trained on 50 of the 50" in stages(*NEW_DATA)
    assert chosen() == (2, 1, 2)


def test_another_protocol_moves_nothing_and_later_stages_get_the_best_that_fits(project):
    output = retrain(project, data__pixels="threshold")
    assert "pixels: dynamic against threshold" in output
    assert "latentry promote digits/2 --force" in output
    assert 'latentry.load("models:/digits/2")' in output
    assert "cannot be compared" in refusal("promote", "digits/2")
    retrain(project, train__epochs=2)
    assert chosen() == (3, 1, 2)
    assert "It has collapsed" in retrain(project, data__pixels="dynamic", **COLLAPSE)
    assert chosen() == (4, 1, 1)


def test_a_collapsed_model_is_never_promoted_whatever_its_nats(project):
    output = retrain(project, registry__name="other", **COLLAPSE)
    assert "there is no champion" in output
    assert "@champion" not in output
    assert chosen() == (1, None, None)
    assert "has collapsed" in refusal("diffusion", "pull")
    assert "has collapsed" in refusal("promote", "other/1")
    assert "It has: /1" in refusal("pull", "other", "out")
    with store.connect() as client:  # so that the collapsed model has the better nats
        version = champion(project)
        (key,) = (tag for tag in version.tags if ".scores." in tag)
        client.set_model_version_tag("digits", "1", key, '{"neg_elbo": 900, "reconstruction": 880, "kl": 20}')
    set_params(project, registry__name="digits")
    assert "It has collapsed" in latentry("register")
    assert chosen() == (2, 1, 1)
    latentry("promote", "digits/2", "--force")
    assert "It is the champion" in latentry("register")


def test_a_collapsed_champion_of_an_earlier_release_gives_way(project):
    with store.connect() as client:
        client.set_model_version_tag("digits", "1", "verdict", "collapsed")
        client.delete_model_version_tag("digits", "1", "mlflow.latentry.kl_budgets")
    assert "because version 1 has collapsed" in retrain(project, train__epochs=2)


def test_the_alias_of_a_lost_champion_goes_to_the_best_remaining_version(project):
    retrain(project, train__epochs=5)
    lose_files("2")
    assert "goes to version 1, the best that remains" in retrain(project, train__epochs=2)
    assert chosen() == (3, 1, 1)
    assert "lost the files" in refusal("promote", "digits/2", "--force")
    lose_files("1")
    assert "goes to version 3" in retrain(project, data__pixels="threshold")
    assert chosen() == (4, 3, 4)
    assert "no earlier version" in refusal("promote", "digits", "--rollback")


def test_a_diverged_run_fails_and_registers_nothing(project):
    first = weights(project)
    set_params(project, train__learning_rate=1e4)
    assert "Lower train.learning_rate" in refusal("train")
    assert sorted(run.info.status for run in all_runs(project)) == ["FAILED", "FINISHED", "FINISHED"]
    assert (weights(project), holder(project)) == (first, 1)


def test_stale_metrics_are_not_registered(project):
    set_params(project, seed=1)
    latentry("train")
    assert "other weights" in refusal("register")


def test_a_moved_project_opens_whole_and_leaves_the_old_place_alone(project, monkeypatch):
    latentry("register")
    moved = project.rename(project.with_name("ailleurs à 100%"))
    (moved / "sub").mkdir()
    monkeypatch.chdir(moved / "sub")
    assert package.load("models:/digits@champion").about["weights_sha256"] == weights(moved)
    with store.connect() as client:
        listed = {entry.path for entry in client.list_artifacts(champion(moved).run_id)}
    assert listed == {"figures", "images", "index.html", "metrics.json"}
    monkeypatch.chdir(moved)
    assert "new champion" in retrain(moved, train__epochs=6)
    assert not project.exists()
    assert [path.name for path in moved.parent.iterdir()] == [moved.name]
    assert not list(moved.rglob("mlruns"))


def test_a_pipeline_in_a_subfolder_uses_the_projects_store(project, monkeypatch):
    shutil.copytree(project, project / "inner", ignore=shutil.ignore_patterns(".git", ".dvc", "ml*", "inner"))
    monkeypatch.chdir(project / "inner")
    assert "version 2" in retrain(project / "inner", seed=1)
    assert not list(project.glob("inner/ml*"))


def test_a_soft_deleted_experiment_and_lost_files_are_made_good(project):
    with store.connect() as client:
        client.delete_experiment(client.get_experiment_by_name("vae-digits").experiment_id)
    assert "Nothing new" in latentry("register")
    shutil.rmtree("mlartifacts")
    assert "lost the files" in refusal("pull", "digits@champion", "out")
    assert "lost the files of version 1" in latentry("register")
    assert package.load("digits@champion").about["weights_sha256"] == weights(project)
    assert list(project.glob("mlartifacts/**/index.html"))


def test_altered_weights_in_the_store_are_refused(project):
    latentry("register")
    (stored,) = project.glob("mlartifacts/**/data/model/model.safetensors")
    stored.write_bytes(stored.read_bytes()[:-4] + b"1234")
    assert "altered" in refusal("pull", "digits@champion", "out")
    assert not (project / "out").exists()


def test_the_mlflow_model_has_a_signature_and_no_pickle(project, digits):
    import mlflow.pyfunc

    (folder,) = (path.parent for path in project.glob("mlartifacts/**/MLmodel"))
    assert {path.suffix for path in folder.rglob("*")} <= {
        "",
        ".json",
        ".safetensors",
        ".npy",
        ".py",
        ".txt",
        ".yaml",
        ".typed",
    }
    model, vae = mlflow.pyfunc.load_model(str(shutil.copytree(folder, "logged"))), package.load("models/vae")
    x = (digits[:3] > 127).astype(np.float32)
    assert model.metadata.signature.inputs.is_tensor_spec()
    assert np.allclose(model.predict(x), vae.reconstruct(torch.from_numpy(x)))
    means = model.predict(x, {"operation": "encode"})[:, : vae.latent_shape[0]]
    assert np.allclose(model.predict(means, {"operation": "decode"}), model.predict(x))
    scores = model.predict(digits[-3:] / np.float32(255), {"operation": "score"})[..., 0, 0]
    assert np.allclose(scores, package.score(vae, digits[-3:])[["neg_elbo", "anomaly", "p_value"]])


def test_looking_never_makes_a_store(project):
    (project / "mlflow.db").unlink()
    assert "no MLflow store" in refusal("runs")
    assert not list(project.glob("*.db"))


def test_no_search_imports_no_ray(project):
    code = "import sys; from latentry.pipeline import tune; tune.run(); print(*sys.modules)"
    assert "ray" not in shell(project, sys.executable, "-c", code).split()


def test_a_damaged_store_is_named(project):
    (project / "mlflow.db").write_text("not a database")
    assert "move it away" in refusal("register")
    with pytest.raises(sqlite3.DatabaseError):  # and left as it was
        sqlite3.connect("mlflow.db").execute("SELECT 1 FROM runs")
