"""A shared MLflow server, a Ray cluster, several workers, and a served model."""

import contextlib
import os
import pwd
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import requests
import torch
from projects import all_runs, champion, latentry, make_project, read, set_params, shell, stages, weights
from servers import answers, background, free_port, mlflow_server, wait_for

import latentry as package
from latentry.cluster import ray_environment  # noqa: F401
from latentry.tracking import store

pytestmark = pytest.mark.slow


@pytest.fixture
def project(digits, tmp_path, monkeypatch):
    monkeypatch.chdir(folder := make_project(tmp_path / "project", digits[:600]))
    stages("fetch", "validate", "prepare", "tune")
    return folder


def test_a_server_that_goes_away_costs_no_training_and_no_record(project, tmp_path, monkeypatch):
    port = free_port()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:s3cret@127.0.0.1:{port}")
    set_params(project, train__epochs=30, train__batch_size=4)
    with (tmp_path / "log").open("w") as log, contextlib.ExitStack() as outer:
        with mlflow_server(tmp_path / "server", port):
            training = outer.enter_context(background(project, "latentry", "train", log=log))
            wait_for(lambda: all_runs(project), "the run")
        assert training.wait(300) == 0
    output = (tmp_path / "log").read_text()
    assert "Training goes on" in output
    with mlflow_server(tmp_path / "server", port):
        output += stages("train-2d", "evaluate", "report", "register")
        runs = all_runs(project)
        assert [run.info.status for run in runs] == ["FINISHED"] * 2
        with store.connect() as client:
            history = client.get_metric_history(champion(project).run_id, "epoch/validation_kl")
        assert sorted(metric.step for metric in history) == list(range(1, 31))
        assert package.load("models:/digits@champion").about["weights_sha256"] == weights(project)
    assert not (project / "mlflow.db").exists()
    assert list(tmp_path.glob("server/files/**/index.html"))
    assert "s3cret" not in output
    assert [path for path in tmp_path.rglob("*") if path.is_file() and b"s3cret" in path.read_bytes()] == []


@pytest.fixture
def postgres():
    programs = next(Path("/usr/lib/postgresql").glob("*/bin/initdb"), None)
    if programs is None:
        pytest.skip("needs Debian's postgresql")
    port, owner = free_port(), {"user": pwd.getpwnam("postgres").pw_uid} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory() as folder:
        os.chown(folder, owner.get("user", -1), -1)
        options = {"cwd": folder, "check": True, "stdout": subprocess.DEVNULL, **owner}
        subprocess.run([programs, "-U", "mlflow", "-A", "trust", "--no-sync", "db"], **options)
        control = [programs.with_name("pg_ctl"), "-D", "db", "-o", f"-p {port} -h 127.0.0.1 -k {folder}"]
        subprocess.run([*control, "start"], **options)
        yield f"postgresql+psycopg2://mlflow@127.0.0.1:{port}/postgres"
        subprocess.run([*control, "stop", "-m", "immediate"], **options)


def test_a_server_on_postgresql(postgres, project, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{(port := free_port())}")
    with mlflow_server(tmp_path / "server", port, postgres):
        assert "first champion" in stages("train", "evaluate", "register")
        set_params(project, train__epochs=6)
        assert "new champion" in stages("train", "evaluate", "register")
        assert "back at version 1" in latentry("promote", "digits", "--rollback")
        latentry("pull", "digits/2", "out")
    assert read("out/pulled.json")["weights_sha256"] == weights(project)


def test_a_registered_model_is_served_without_latentry_installed(project, digits, tmp_path):
    stages("train", "evaluate", "register")
    # This environment has the installed libraries but not their .pth files, by which latentry is found.
    shell(tmp_path, sys.executable, "-m", "venv", "--without-pip", "bare")
    (packages,) = tmp_path.glob("bare/lib/*/site-packages")
    (packages / "libraries.pth").write_text(str(Path(torch.__file__).parents[1]))
    python, port = tmp_path / "bare/bin/python", free_port()
    assert (
        shell(tmp_path, python, "-c", "import importlib.util as u; print(u.find_spec('latentry'))", PYTHONPATH="")
        == "None\n"
    )
    for program in ("uvicorn", "mlflow"):
        python.with_name(program).write_text(f'#!/bin/sh\nexec "{python}" -m {program} "$@"\n')
        python.with_name(program).chmod(0o755)
    command = ("mlflow", "models", "serve", "-m", "models:/digits@champion", "--env-manager", "local", "-p", port)
    environment = {"PATH": f"{python.parent}:/usr/bin:/bin", "PYTHONPATH": ""}

    def ask(operation, inputs):
        body = {"inputs": np.asarray(inputs).tolist(), "params": {"operation": operation}}
        return requests.post(f"http://127.0.0.1:{port}/invocations", json=body, timeout=60)

    vae, x = package.load("models/vae"), (digits[:2] > 127).astype(np.float32)
    with background(project, *command, **environment, MLFLOW_TRACKING_URI=f"sqlite:///{project}/mlflow.db"):
        wait_for(lambda: answers(port), "the model server")
        means = np.array(ask("encode", x).json()["predictions"])[:, : vae.latent_shape[0]]
        assert np.allclose(ask("decode", means).json()["predictions"], vae.reconstruct(torch.from_numpy(x)), atol=1e-4)
        assert np.allclose(ask("sample", [[[[7]]]]).json()["predictions"], vae.sample(1, 7), atol=1e-4)
        refused = ask("encode", x[..., :20])
        assert (refused.status_code, "(N, 1, 28, 28)" in refused.text) == (400, True)


def test_two_workers_match_one(project):
    set_params(project, train__precision="float32", train__batch_size=33)

    def figure(**changes):
        set_params(project, **changes)
        shell(project, "latentry", "train") if changes["train__workers"] > 1 else latentry("train")
        latentry("evaluate")
        return read("reports/metrics.json")["validation"]

    alone = [figure(train__workers=1, seed=seed) for seed in range(3)]
    together = figure(train__workers=2, seed=0)
    assert together["neg_elbo"] == pytest.approx(alone[0]["neg_elbo"], abs=np.std([one["neg_elbo"] for one in alone]))
    assert together["images"] == alone[0]["images"] == len(np.load("data/prepared/validation.npy"))
    last = read("models/training.json")["curves"][-1]
    assert last["validation_kl"] == pytest.approx(together["kl"], abs=1e-3)


def test_two_workers_train_both_stages_of_a_vq_vae(project):
    parts = {"network": "conv-grid", "width": 8, "posterior": "codebook", "prior": "autoregressive", "latent_width": 16}
    set_params(project, train__workers=2, train__precision="float32", **{f"model__{k}": v for k, v in parts.items()})
    shell(project, "latentry", "train")
    latentry("evaluate")
    curves = read("models/training.json")["curves"]
    assert [epoch["epoch"] for epoch in curves] == list(range(1, 7))
    assert read("reports/metrics.json")["validation"]["kl"] == pytest.approx(curves[-1]["validation_kl"], abs=0.01)
    assert curves[-1]["validation_kl"] < curves[2]["validation_kl"]


# It inherits the variables by which ray_environment keeps Ray on loopback.
CLUSTER = """
import sys
from unittest import mock
from ray._private.node import Node
from ray.cluster_utils import Cluster

with mock.patch.object(Node, "start_api_server"):
    cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 1, "include_dashboard": False})
    second = cluster.add_node(num_cpus=1)
print("ADDRESS", cluster.address, flush=True)
sys.stdin.readline()
cluster.remove_node(second, allow_graceful=False)
print("LOST", flush=True)
sys.stdin.readline()
cluster.shutdown()
"""


def test_a_search_on_two_nodes_survives_losing_one(project, tmp_path):
    set_params(project, objective__beta=1, objective__schedule="linear", train__learning_rate=6e-3)
    set_params(
        project,
        tune__trials=3,
        tune__search="random",
        tune__share=1,
        model__latent_size=[24, 4, 8],
        train__epochs=25,
        train__batch_size=4,
    )
    set_params(project, cluster__storage=str(tmp_path / "shared"), train__precision="float32")
    # The nodes see neither the driver's folder, under which an empty one is mounted, nor latentry's code.
    hide = 'mount -t tmpfs none "$1" && mount -t tmpfs none "$2" && shift 2 && exec "$@"'
    source = Path(package.__file__).parent
    command = ["unshare", "--mount", "--map-root-user", "sh", "-c", hide, "sh", project, source]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": "/"}
    with subprocess.Popen([*command, sys.executable, "-c", CLUSTER], **pipes) as nodes:
        try:
            address = next(line for line in nodes.stdout if line.startswith("ADDRESS")).split()[1]
            with (
                (tmp_path / "log").open("w") as log,
                background(project, "latentry", "tune", log=log, RAY_ADDRESS=address) as tune,
            ):
                wait_for(
                    lambda: len(list(tmp_path.glob("shared/*/*.safetensors"))) >= 2 or tune.poll() is not None,
                    "two trials",
                )
                print(file=nodes.stdin, flush=True)
                next(line for line in nodes.stdout if line.startswith("LOST"))
                assert tune.wait(600) == 0, (tmp_path / "log").read_text()
        finally:
            nodes.stdin.close()
    table = pd.read_csv("reports/search.csv")
    assert table[["status", "epochs"]].to_numpy().tolist() == [["finished", 25]] * 3
    assert [run.info.status for run in all_runs(project)] == ["FINISHED"] * 4


def test_local_workers_stay_on_loopback_and_off_a_gpu_that_torch_cannot_use(project):
    """Ray counts Apple's and Intel's cards as GPUs too."""
    if torch.cuda.is_available():
        pytest.skip("needs a machine without CUDA")
    set_params(project, train__workers=2, train__max_steps=4)
    watch = ("strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=bind", "-o", project / "trace")
    said = shell(project, *watch, "latentry", "train", RAY_OVERRIDE_RESOURCES='{"GPU": 1}')
    assert "Device: cpu." in said
    bound = re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', (project / "trace").read_text())
    assert {address.removeprefix("::ffff:") for address in bound} - {"::1"} == {"127.0.0.1"}
