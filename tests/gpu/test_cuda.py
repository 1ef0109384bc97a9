"""`make gpu`. These need only torch, torchvision, numpy, safetensors, pydantic and pytest."""

import contextlib

import pytest
import torch
from small import first_batch, fit, loop_for, small

from latentry.metrics.elbo import elbo
from latentry.metrics.nll import nll
from latentry.models.saved import weights_of
from latentry.training import checkpoint, devices

pytestmark = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")]


def on_gpu(**changes):
    return small(**{"train__device": "cuda", "model__network": "conv", "model__width": 16} | changes)


@pytest.fixture
def data(digits):
    return digits[:4010], digits[-1000:]


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_metrics_are_within_the_cpus_seed_spread(precision, data):
    def score(**changes):
        return elbo(fit(on_gpu(**changes), *data), data[1]).terms()["neg_elbo"]

    on_cpu = torch.tensor([score(train__device="cpu", seed=seed) for seed in range(5)])
    assert score(train__precision=precision) == pytest.approx(on_cpu.mean().item(), abs=4 * on_cpu.std().item())


def test_evaluation_agrees_with_the_cpu(data):
    vae, images = fit(on_gpu(), *data), data[1][:100]
    there = elbo(vae, images).neg_elbo, nll(vae, images, 20)
    assert elbo(vae.cpu(), images).neg_elbo == pytest.approx(there[0], abs=0.01)
    assert nll(vae, images, 20) == pytest.approx(there[1], abs=0.01)


@pytest.mark.parametrize(
    "components",
    [
        {"model__prior": "vamp", "model__pixelcnn": 2, "model__skip": True},
        {"model__prior": "full-gaussian", "model__posterior": "uniform"},
        {"model__hierarchy": 3, "data__pixels": "levels", "model__likelihood": "logistic-mixture"},
        {"model__posterior": "categorical", "data__pixels": "levels", "model__likelihood": "categorical"},
        {"model__network": "conv-grid", "model__posterior": "codebook", "model__prior": "autoregressive"},
    ],
    ids=str,
)
def test_other_components_train_and_sample_there_and_score_as_on_the_cpu(components, data):
    vae, images = fit(on_gpu(**components), *data), data[1][:100]
    assert vae.sample(2, seed=0).is_cuda
    there = elbo(vae, images).neg_elbo.mean()
    assert elbo(vae.cpu(), images).neg_elbo.mean() == pytest.approx(there, abs=0.1)


def test_a_graph_follows_the_schedules_as_eager_steps_do(data):
    params = on_gpu(objective__schedule="cyclical", objective__beta=4)
    eager, graphed = (list(loop_for(params.replace({"train.cuda_graph": g}), *data).epochs()) for g in (False, True))
    for ours, theirs in zip(graphed, eager, strict=True):
        assert (ours["train_kl"], ours["score"]) == pytest.approx((theirs["train_kl"], theirs["score"]), rel=0.01)


def test_a_step_never_waits_for_the_device(data):
    plan = loop_for(on_gpu(), *data).plan
    batch = {name: tensor.cuda() for name, tensor in first_batch(plan, 64).items()}
    plan.set_scheduled({"learning_rate": 1e-3, "kl_weight": 1.0})
    plan.step(batch)
    torch.cuda.set_sync_debug_mode("error")
    try:
        plan.step(batch)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert plan.take_sums()[0] > 0


def test_streamed_data_gives_the_same_weights_as_resident_data(data, monkeypatch):
    resident = weights_of(fit(on_gpu(), *data))
    monkeypatch.setattr(devices, "RESIDENT_SHARE", 0)
    assert weights_of(fit(on_gpu(), *data)) == resident


def test_a_resumed_run_ends_with_the_same_weights(data, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint.Checkpoint, "due", True)
    with contextlib.closing(loop_for(on_gpu(), *data, checkpoint=tmp_path / "state").epochs()) as epochs:
        next(epochs)
    resumed = loop_for(on_gpu(), *data, checkpoint=tmp_path / "state")
    list(resumed.epochs())
    assert weights_of(resumed.plan.model) == weights_of(fit(on_gpu(), *data))
