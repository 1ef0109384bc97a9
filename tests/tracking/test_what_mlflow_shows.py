import contextlib
import dataclasses
import json
import math
import re
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from projects import all_runs, champion, latentry, read, set_params, stages, weights

import latentry as package
from latentry.export.card import LONGEST, Facts, model_card
from latentry.record import Record
from latentry.tracking import images, store
from latentry.tracking.differences import distinct_name, varying
from latentry.tracking.logged_models import model_id
from latentry.tracking.runs import tracker

RETRAIN = ("train", "evaluate", "register")


@pytest.fixture
def client(project):
    with store.connect() as opened:
        yield opened


def test_a_run_and_its_logged_model_have_their_data_sets_metrics_params_and_version(project, client):
    version, metrics = champion(project), read("reports/metrics.json")
    run, logged = client.get_run(version.run_id), client.get_logged_model(model_id(version))
    prints = read("data/prepared/about.json")["fingerprints"]
    digests = {f"digits-{split}": digest for split, digest in prints.items()}
    assert {one.dataset.name: one.dataset.digest for one in run.inputs.dataset_inputs} == digests
    assert len(run.data.metrics) <= 22
    assert f"{metrics['validation']['neg_elbo']:.2f}" in run.data.tags["mlflow.note.content"]
    assert run.data.metrics["epochs_trained"] == 3
    linked = {metric.key: (metric.value, metric.dataset_digest) for metric in logged.metrics}
    assert linked["validation_neg_elbo"] == (metrics["validation"]["neg_elbo"], prints["validation"])
    assert linked["test_nll"] == (metrics["test"]["nll"], prints["test"])
    assert logged.params == run.data.params
    latentry("register")
    assert json.loads(client.get_logged_model(logged.model_id).tags["mlflow.modelVersions"]) == [
        {"name": "digits", "version": "1"}
    ]
    assert len(client.get_run(version.run_id).outputs.model_outputs) == 1
    assert len(client.get_metric_history(version.run_id, "test_nll")) == 1
    shown = {key: value for key, value in version.tags.items() if not key.startswith("mlflow.")}
    assert shown["validation_neg_elbo"] == f"{metrics['validation']['neg_elbo']:.2f}"
    assert not any("{" in value or "[" in value for value in shown.values())
    (small,) = (one for one in all_runs(project) if one.data.tags["stage"] == "train_2d")
    assert "train.epochs" not in small.data.params


def test_the_card_is_the_description_and_the_readme_and_its_lines_run(project, client):
    card, metrics = champion(project).description, read("reports/metrics.json")
    for fact in (f"{metrics['test']['nll']:.2f}", metrics["verdict"]["reason"], metrics["protocol"]["test_images"]):
        assert fact in card
    exec(card.split("```python")[1].split("```")[0], names := {})
    assert names["vae"].about["weights_sha256"] == weights(project)
    assert f"# {tuple(names['latents'].shape)}" in card
    overview = client.get_registered_model("digits").description
    assert "**version 1**" in overview and card.partition("\n")[0] in overview
    exec(overview.split("```python")[1].split("```")[0], names := {})
    assert names["vae"].about["weights_sha256"] == weights(project)

    client.update_model_version("digits", "1", "Mine.")
    client.update_registered_model("digits", "Ours.")
    client.set_tag(champion(project).run_id, "mlflow.note.content", "My run.")
    latentry("register")
    assert client.get_run(champion(project).run_id).data.tags["mlflow.note.content"] == "My run."
    assert (champion(project).description, client.get_registered_model("digits").description) == ("Mine.", "Ours.")
    latentry("pull", "digits@champion", "out")
    pulled = card.replace("&emsp;", "").replace("models:/digits/1", "path/to/this/folder")
    assert Path("out/README.md").read_text().endswith(f"{pulled}\n\n## Description in the registry\n\nMine.\n")
    client.update_model_version("digits", "1", "")
    latentry("pull", "digits@champion", "out")
    assert Path("out/README.md").read_text() == f"# digits version 1\n\n{pulled}\n"
    Path("theirs").mkdir()
    Path("theirs/README.md").write_text("mine")
    for _ in range(2):
        latentry("pull", "models/vae", "theirs")
    assert Path("theirs/README.md").read_text() == "mine"
    assert f"{metrics['test']['nll']:.2f}" in Path("theirs/MODEL_CARD.md").read_text()


def test_a_card_keeps_a_users_text_as_text_and_fits_mlflows_column(finished):
    config, metrics = read(finished / "models/vae/config.json"), read(finished / "reports/metrics.json")
    facts = Facts("models:/a/1", config, metrics, {"data.source": "a`<img src=x>\n\n# b"})
    assert model_card(facts).partition("\n")[0].endswith(" from `a <img src=x> # b`.")
    many = {f"mine:Metric{number}": 1.5 for number in range(200)}
    metrics |= {"test": metrics["test"] | many, "extra_metrics": {name: {"higher_is_better": True} for name in many}}
    assert len(card := model_card(facts)) <= LONGEST
    assert "latentry.load" in card and config["weights_sha256"] in card


def test_runs_are_named_and_listed_by_what_differs_and_the_champion_is_always_listed(project, client):
    set_params(project, train__learning_rate=0.01, train__epochs=4)
    stages(*RETRAIN)
    assert champion(project).version == 2
    assert client.get_run(champion(project).run_id).info.run_name == "final: epochs=4 learning_rate=0.01"
    latentry("promote", "digits/1", "--force")
    assert "**version 1**" in client.get_registered_model("digits").description
    head, best, worst = (re.split(" {2,}", line) for line in latentry("runs", "--limit", 1).splitlines()[3:])
    assert head[:4] == ["run", "user", "epochs", "learning_rate"]
    assert (best[2:4], worst[2:4], worst[-1]) == (["4", "0.01"], ["3", "0.006"], "v1 @champion")
    assert best[0] == "final: epochs=4 learning_rate=0.01" and re.fullmatch(r"final: latent_size=\d+ beta=1", worst[0])


def test_names_put_the_latest_change_first_and_fall_back_on_the_code():
    first = dict.fromkeys("abcdef", "0") | {"data_fingerprint": "d0", "own_code_fingerprint": "c0"}
    record = Record(
        "key", "final: plain", dict.fromkeys("abcdef", 0) | {"objective.beta": 1}, dict(list(first.items())[-2:])
    )

    def name(last, tags=(), **params):
        changed = dataclasses.replace(record, params=record.params | params, tags=record.tags | dict(tags))
        return distinct_name(changed, first, first | last)

    assert name({}) == "final: beta=1"
    assert name({"a": "1"}, a=1, c=2) == "final: c=2 a=1"
    assert name({}, {"data_fingerprint": "d1", "own_code_fingerprint": "c1"}) == "final: data=d1"
    assert name({"a": "1"}, {"own_code_fingerprint": "c1"}, a=1) == "final: a=1 code=c1"
    assert name({}, **dict.fromkeys("abcdef", 1)) == "final: a=1 b=1 +4"
    assert varying([{"a": "1", "b": "1"}, {"a": "2", "b": "1", "c": "1"}]) == ["a"]


def test_a_version_that_mlflow_itself_registered_loads_and_can_be_the_champion(project, client, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)  # as in the UI's own process
    logged = model_id(champion(project))
    client.create_registered_model("by-hand")
    for name in ("digits", "by-hand"):
        client.create_model_version(name, f"models:/{logged}", model_id=logged)
    assert package.load("by-hand/1").about["weights_sha256"] == weights(project)
    latentry("promote", "digits/2")
    set_params(project, train__epochs=2)
    assert "The champion stays version 2" in stages(*RETRAIN)
    assert 'latentry.load("models:/digits/2")' in champion(project).description
    client.delete_model_version("digits", "1")
    assert package.load("by-hand/1").about["weights_sha256"] == read("models/registered.json")["champion_sha256"]


def test_a_pull_request_moves_no_alias_and_its_version_waits_for_the_merge(project, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("GITHUB_EVENT_NAME", "pull_request")
        set_params(project, train__epochs=8)
        assert "A pull request moves no alias" in stages(*RETRAIN)
    assert [read("models/registered.json")[key] for key in ("version", "champion", "best")] == [2, 1, 2]
    set_params(project, train__epochs=5)
    stages(*RETRAIN)
    assert champion(project).version == 3
    set_params(project, train__epochs=8)
    stages(*RETRAIN)
    assert champion(project).version == 2


VQ = {"model__network": "conv-grid", "model__posterior": "codebook", "model__prior": "autoregressive"}


@pytest.mark.parametrize("changes", [{}, VQ | {"model__width": 8, "model__latent_size": 4, "model__latent_width": 8}])
def test_images_by_epoch_leave_the_weights_as_they_are(changes, project, client, monkeypatch):
    set_params(project, **changes)
    with monkeypatch.context() as patch:
        patch.setattr(images.ImageLog, "_log", lambda *_: None)
        latentry("train")
    plain = weights(project)
    Path(".checkpoints/train.json").unlink()
    monkeypatch.setattr(images, "SHARE_OF_TIME", math.inf)
    latentry("train")
    assert weights(project) == plain
    run_id = all_runs(project)[0].info.run_id
    files = [entry.path for entry in client.list_artifacts(run_id, "images") if entry.path.endswith(".png")]

    def steps(section, kind):
        return sorted(int(re.search(r"step\D(\d+)", name)[1]) for name in files if re.search(f"{section}.{kind}", name))

    assert steps("epoch", "reconstructions") == [*range(6 if changes else 3)]
    assert steps("epoch", "samples") == ([0, 4, 5] if changes else [0, 1, 2])  # a VQ-VAE's prior trains from epoch 4
    assert steps("best", "samples") == [read("models/training.json")["results"]["best_epoch"]]
    assert np.array(Image.open(client.download_artifacts(run_id, files[0], "."))).std() > 10


def test_the_kl_weights_curve_falls_at_the_start_of_each_cycle(project, client):
    set_params(project, train__epochs=4, objective__schedule="cyclical", objective__cycles=2, objective__warmup=0.5)
    latentry("train")
    history = client.get_metric_history(all_runs(project)[0].info.run_id, "epoch/kl_weight")
    points = [(one.step, one.value) for one in sorted(history, key=lambda one: (one.step, one.timestamp))]
    assert points == [(0, 0), (1, 1), (2, 1), (2, 0), (3, 1), (4, 1)]


def test_system_metrics_are_logged_while_a_run_is_open(project, client, monkeypatch):
    monkeypatch.setenv("MLFLOW_SYSTEM_METRICS_SAMPLING_INTERVAL", "0.05")
    with tracker("watched") as runs, runs.running(Record("key", "name", {}, {})):
        for _ in range(2000):
            with contextlib.suppress(KeyError):
                assert runs.find("key").data.metrics["system/system_memory_usage_megabytes"] > 0
                return
            time.sleep(0.02)
    pytest.fail("none was logged")
