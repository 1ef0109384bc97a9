import os
import py_compile
import sys

import pytest
from projects import latentry

from latentry import fileio
from latentry.config.components import find
from latentry.config.imports import code_of, import_object, without_reloading
from latentry.config.schema import Params
from latentry.project import fingerprints, paths

STAGES = ("validate", "tune", "train", "train_2d", "evaluate", "report")


@pytest.fixture(autouse=True)
def fresh_modules():
    yield
    for name in ("my_prior", "my_metric", "my_helper", "my_loss", "my_sampler"):
        sys.modules.pop(name, None)


def test_a_results_version_reaches_its_own_stage_alone(project, monkeypatch):
    def written():
        latentry("check")
        return {path.name: path.read_text() for path in paths.FINGERPRINTS.iterdir()}

    before = written()
    assert before["train"].splitlines()[0] == str(fingerprints.STAGES["train"].results_version)
    monkeypatch.setitem(fingerprints.STAGES, "train", fingerprints.STAGES["train"]._replace(results_version=99))
    assert [stage for stage, text in written().items() if text != before[stage]] == ["train"]


def test_a_components_results_version_reaches_only_the_projects_that_use_it(monkeypatch):
    plain, flow = Params(), Params().replace({"model.prior": "flow"})
    before = fingerprints.results_version("train", plain)
    monkeypatch.setattr(find("prior", "flow"), "results_version", 2, raising=False)
    assert [fingerprints.results_version("train", params) for params in (plain, flow)] == [before, f"{before} flow=2"]


@pytest.mark.parametrize(("rule", "parts"), [("elbo", []), ("nll", []), ("probe_accuracy", []), ("psnr", [{}])])
def test_a_rule_has_the_fingerprint_that_release_0_3_gave_it(rule, parts):
    assert fingerprints.users_fingerprint("train", Params().replace({"selection.rule": rule})) == fileio.digest(parts)


def test_the_users_code_reaches_the_stages_that_run_it(here):
    (here / "my_prior.py").write_text("import torch, my_helper\nclass Prior(torch.nn.Module): ...")
    (here / "my_metric.py").write_text("import torch\nclass Metric(torch.nn.Module): ...")
    (here / "my_helper.py").touch()
    (here / "my_sampler.py").write_text("import torch\nclass Sampler(torch.nn.Module): ...")
    own = {"model.prior": "my_prior:Prior", "model.sampler": "my_sampler:Sampler"}
    params = Params().replace(own | {"evaluate.metrics": ["my_metric:Metric"]})
    for file, expected in [
        ("my_helper.py", {"tune", "train", "evaluate", "report"}),
        ("my_sampler.py", {"train", "evaluate", "report"}),
        ("my_metric.py", {"evaluate"}),
    ]:
        before = {stage: fingerprints.users_fingerprint(stage, params) for stage in STAGES}
        (here / file).write_text((here / file).read_text() + "\n# edited")
        assert {stage for stage in STAGES if fingerprints.users_fingerprint(stage, params) != before[stage]} == expected


@pytest.mark.parametrize("swapped", ["my_loss.py", "my_helper.py"])
def test_a_file_swapped_for_one_of_the_same_size_and_time_runs_as_it_is_now(swapped, here):
    (here / "my_loss.py").write_text("import my_helper\nWEIGHT = 1 * my_helper.FACTOR\n")
    (here / "my_helper.py").write_text("FACTOR = 1\n")
    py_compile.compile(file := here / swapped, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    stat = file.stat()
    file.write_text(file.read_text().replace("1", "7"))
    os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert import_object("my_loss:WEIGHT") == 7


def test_a_stage_keeps_the_code_that_it_began_with(here):
    (file := here / "my_loss.py").write_text("WEIGHT = 1\n")
    with without_reloading():
        import_object("my_loss:WEIGHT")
        file.write_text("WEIGHT = 2\n")
        assert (import_object("my_loss:WEIGHT"), code_of(["my_loss:WEIGHT"])) == (1, {"my_loss.py": "WEIGHT = 1\n"})
    assert import_object("my_loss:WEIGHT") == 2
