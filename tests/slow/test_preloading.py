"""Stages that run in forks of one server behave as processes of their own do."""

import re
import signal
import sys

import psutil
import pytest
from projects import make_project, shell
from servers import alive, background, descendants, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="only Linux preloads")]
IMPORTS = {"PYTHONPROFILEIMPORTTIME": "1"}


def imported(output, library):
    return len(re.findall(rf"\| +{library}$", output, re.MULTILINE))


def test_a_forked_stage_follows_its_command_and_the_server_ends_with_dvc(digits, tmp_path):
    folder = make_project(tmp_path / "project", digits[:100], "train.epochs=100000")

    def working_here():
        return {one for one in psutil.process_iter(["cwd"]) if one.info["cwd"] == str(folder) and alive(one)}

    with (
        (tmp_path / "log").open("w") as log,
        background(folder, "dvc", "repro", log=log, OMP_NUM_THREADS="2", SHELL="/bin/bash", **IMPORTS) as dvc,
    ):
        wait_for(lambda: list(folder.glob(".checkpoints/train*/state.safetensors")), "a checkpoint")
        (command,) = descendants(dvc)
        (fork,) = (one for one in working_here() if one.name().startswith("latentry train"))
        assert fork != command
        command.send_signal(signal.SIGTSTP)
        wait_for(lambda: {one.status() for one in (command, fork)} == {psutil.STATUS_STOPPED}, "Ctrl-Z", 20)
        command.resume()
        wait_for(lambda: fork.status() != psutil.STATUS_STOPPED, "the stage to go on", 20)
        command.kill()
        assert dvc.wait(60) != 0
        wait_for(lambda: not working_here(), "every process to end", 20)
    output = (tmp_path / "log").read_text()
    assert "Device: " in output
    assert (imported(output, "torch.nn"), imported(output, "mlflow")) == (1, 0)  # the server's output is unseen


def test_a_stage_with_settings_of_its_own_runs_by_itself_and_a_forks_status_is_passed_on(project):
    (project / "dvc.yaml").write_text(
        "stages:\n  all:\n    cmd: [latentry check, nice latentry register, rm reports/metrics.json, latentry register]"
    )
    output = shell(project, "dvc", "repro", status=None, SHELL="/bin/sh", **IMPORTS)
    assert imported(output, "mlflow") == 1
    assert "Error: reports/metrics.json is missing" in output
    assert "exited with 1" in output
