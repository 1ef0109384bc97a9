"""The product as a user gets it: from a wheel, outside the checkout, and on a network that it must leave alone."""

import os
import re
import shutil
import sys

import pytest
from projects import REPOSITORY, TINY, champion, shell, weights

pytestmark = pytest.mark.slow
ADDRESS = re.compile(r'(connect|bind|sendto|sendmsg|sendmmsg)\(.*?(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"')


def test_a_wheel_runs_the_pipeline_and_stays_on_loopback(tmp_path):
    assert shutil.which("strace"), "This test needs strace."
    source = tmp_path / "source"
    shutil.copytree(REPOSITORY / "src", source / "src", ignore=shutil.ignore_patterns("*.egg-info", "__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(REPOSITORY / name, source)
    shell(source, sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "-q", ".")
    shell(
        tmp_path, sys.executable, "-m", "pip", "install", "--no-deps", "-q", "--target", "site", *source.glob("*.whl")
    )
    shutil.rmtree(source)
    # A fresh home, and none of the variables by which libraries tell CI or a test from a user.
    home = tmp_path / "home"
    home.mkdir()
    path = f"{tmp_path / 'site/bin'}:{os.environ['PATH']}"
    user = ("env", "-i", f"HOME={home}", f"PATH={path}", f"PYTHONPATH={tmp_path / 'site'}")
    assert str(tmp_path) in shell(tmp_path, *user, sys.executable, "-c", "import latentry; print(latentry.__file__)")
    settings = (*TINY, "tune.trials=2", "train.max_steps=40")
    shell(tmp_path, *user, "latentry", "init", "mine", *(word for s in settings for word in ("--set", s)))

    trace = tmp_path / "trace"
    watch = ("strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=connect,bind,sendto,sendmsg,sendmmsg", "-o", trace)
    # With loopback alone, so that a fault is seen in the trace and reaches nobody.
    alone = ("unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "sh")
    shell(tmp_path / "mine", *user, *alone, *watch, "sh", "-c", "dvc repro && latentry selfcheck")
    assert champion(tmp_path / "mine").tags["weights_sha256"] == weights(tmp_path / "mine")
    calls = set(ADDRESS.findall(trace.read_text()))
    assert {call for call, _ in calls} >= {"bind", "connect"}
    assert {address.removeprefix("::ffff:") for _, address in calls} <= {"127.0.0.1", "::1"}, calls
    assert not (home / ".ray").exists()


def test_the_workflows_pass_actionlint(tmp_path):
    if not shutil.which("actionlint"):
        pytest.skip("needs actionlint")
    shell(tmp_path, "latentry", "init", ".")
    files = [*tmp_path.glob(".github/workflows/*.yml"), *REPOSITORY.glob(".github/workflows/*.yml")]
    assert len(files) == 3
    assert shell(tmp_path, "actionlint", *files) == ""
