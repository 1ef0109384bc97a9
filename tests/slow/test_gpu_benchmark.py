import pytest
import torch
from projects import REPOSITORY

pytestmark = pytest.mark.slow


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY / "benchmarks")
    import gpu

    monkeypatch.setattr(gpu, "HELD_OUT", 2)
    monkeypatch.setattr(gpu, "SEEDS", 2)
    monkeypatch.setattr(gpu, "SETTINGS", {"float32": gpu.SETTINGS["float32"]})
    return gpu


def test_the_benchmark_of_make_gpu_runs_every_recipe(gpu, capsys):
    gpu.main(torch.device("cpu"), count=4, side=32, length=1, rounds=1)
    rows = [line for line in capsys.readouterr().out.splitlines() if line.endswith("| yes |")]
    assert [row.split(" | ")[0][2:] for row in rows] == gpu.TRAINED


def test_it_fails_a_setting_whose_result_is_not_the_cpus(gpu):
    gpu.SETTINGS["untrained"] = {"train.learning_rate": 1e-9}
    with pytest.raises(SystemExit, match=r"results: reference, untrained\.$"):
        gpu.main(torch.device("cpu"), ["reference"], count=4, length=20, rounds=1)
