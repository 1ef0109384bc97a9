"""docs/own-part.md, followed in a copy of the source."""

import re
import shutil

import numpy as np
import pytest
from projects import REPOSITORY, TINY, read, shell

STEPS = """
from latentry.cli import app
for stage in ("fetch", "validate", "prepare", "tune", "train", "evaluate"):
    app([stage], standalone_mode=False)
app(["sample", "models/vae"], standalone_mode=False)
"""


def test_the_example_part_trains_is_scored_and_samples(digits, tmp_path):
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", (REPOSITORY / "docs/own-part.md").read_text(), re.DOTALL))
    source = shutil.copytree(REPOSITORY / "src", tmp_path / "src")
    if (source / "latentry/core/laplace.py").exists():
        pytest.skip("the example has been followed in this clone")
    (source / "latentry/core/laplace.py").write_text(blocks["python"])
    (tmp_path / "part.diff").write_text(blocks["diff"])
    shell(tmp_path, "git", "apply", "--unidiff-zero", "part.diff")
    np.save(tmp_path / "digits.npy", digits[:600])
    settings = [word for setting in (*TINY, "data.source=digits.npy") for word in ("--set", setting)]
    shell(tmp_path, *blocks["sh"].splitlines()[0].split(), *settings, PYTHONPATH=str(source))
    shell(project := tmp_path / "laplace", "python", "-c", STEPS, PYTHONPATH=str(source))
    assert read(project / "models/vae/config.json")["model"]["posterior"] == "laplace"
    metrics = read(project / "reports/metrics.json")
    assert metrics["test"]["nll"] < metrics["test"]["neg_elbo"]
    assert metrics["validation"]["active_units"] > 0
    assert (project / "samples.png").exists()
