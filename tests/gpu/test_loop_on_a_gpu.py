"""Whole runs, with the GPU's own shuffling and noise."""

import contextlib

import pytest
import torch
from small import fit, loop_for, small

from latentry.metrics.elbo import elbo
from latentry.models.saving import weights_of
from latentry.training import checkpoint, devices

pytestmark = pytest.mark.slow


@pytest.fixture
def params(gpu):
    return small(train__device=gpu.name, model__network="conv", model__width=8, train__epochs=2)


@pytest.fixture
def data(gpu, digits):
    """Not a whole number of batches."""
    return digits[: 70 if gpu.device.type == "meta" else 4010], digits[-100:]


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_metrics_are_within_the_cpus_seed_spread(precision, params, data):
    def score(changes):
        return elbo(fit(params.replace(changes), *data), {"images": data[1]}).terms()["neg_elbo"]

    on_cpu = torch.tensor([score({"train.device": "cpu", "seed": seed}) for seed in range(5)])
    assert score({"train.precision": precision}) == pytest.approx(on_cpu.mean().item(), abs=4 * on_cpu.std().item())


def test_streamed_data_gives_the_same_weights_as_resident_data(params, data, monkeypatch):
    resident = weights_of(fit(params, *data))
    monkeypatch.setattr(devices, "RESIDENT_SHARE", 0)
    assert weights_of(fit(params, *data)) == resident


def test_a_resumed_run_ends_with_the_same_weights(params, data, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint.Checkpoint, "due", True)
    with contextlib.closing(loop_for(params, *data, checkpoint=tmp_path / "state").epochs()) as epochs:
        next(epochs)
    resumed = loop_for(params, *data, checkpoint=tmp_path / "state")
    list(resumed.epochs())
    assert weights_of(resumed.plan.model) == weights_of(fit(params, *data))
