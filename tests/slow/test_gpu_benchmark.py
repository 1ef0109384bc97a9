import pytest
import torch
from projects import REPOSITORY

pytestmark = pytest.mark.slow


def test_the_benchmark_of_make_gpu_runs_every_setting_that_a_cpu_has(monkeypatch, capsys):
    """The loss is traced, and no kernel is compiled."""
    monkeypatch.syspath_prepend(REPOSITORY / "benchmarks")
    import gpu

    gpu.main(torch.device("cpu"), rounds=1, images=128, backend="eager")
    rows = [line for line in capsys.readouterr().out.splitlines() if line.endswith("| yes |")]
    assert [row.split(" | ")[0][2:] for row in rows] == list(gpu.settings(torch.device("cpu")))
    assert len(gpu.settings(torch.device("cuda"))) == 8
