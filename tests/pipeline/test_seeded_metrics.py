"""The stages give the whole metrics.json that is recorded. If that moves, raise the stage's results version."""

from pathlib import Path

import pytest
from projects import make_project, read, stages

from latentry.config.validation import flatten

RECORDED = Path(__file__).parents[1] / "fixtures/seeded-metrics.json"


def test_every_number_of_metrics_json_is_as_recorded(here, digits, digit_labels):
    settings = "data.pixels=levels", "train.precision=float32", "train.device=cpu"
    make_project(here, digits[:300, :, 6:22, 6:22], *settings, labels=digit_labels[:300])
    stages("fetch", "validate", "prepare", "tune", "train", "evaluate")
    recorded, found = dict(flatten(read(RECORDED))), dict(flatten(read("reports/metrics.json")))
    numbers = {key: value for key, value in recorded.items() if isinstance(value, int | float)}
    assert {key: found.get(key) for key in numbers} == pytest.approx(numbers, rel=5e-3, abs=0.02)
    assert found["verdict.state"] == recorded["verdict.state"]
