import contextlib

import pytest
import torch
from small import fit, loop_for, small
from torch.fx.experimental.proxy_tensor import make_fx

from latentry.data.augment import random_crops, random_flips
from latentry.data.pixels import treat
from latentry.errors import UserError
from latentry.evaluation.bounds import elbo
from latentry.models.saved import weights_of
from latentry.training import checkpoint, loop
from latentry.training.adam import Adam
from latentry.training.hardware import memory_advice
from latentry.training.muon import orthogonalise

CONV = {"model__network": "conv", "model__width": 4}


@pytest.fixture
def data(digits):
    return digits[:300], digits[-100:]


def test_equal_params_give_equal_weights_and_the_seed_matters(data):
    first = weights_of(fit(small(), *data))
    torch.manual_seed(123)
    assert weights_of(fit(small(), *data)) == first
    assert weights_of(fit(small(seed=1), *data)) != first


@pytest.mark.parametrize("stop", [1, 7, 10, 15])
@pytest.mark.parametrize("precision", ["float32", "auto"])
def test_a_run_resumed_at_any_block_ends_with_the_same_weights(stop, precision, data, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "BLOCK_STEPS", 1)
    monkeypatch.setattr(checkpoint.Checkpoint, "due", True)
    params = small(**CONV, objective__schedule="cyclical", objective__cycles=2, train__precision=precision)
    whole = loop_for(params, *data)
    curves = list(whole.epochs())

    def interrupt(done):
        if done == stop:
            raise KeyboardInterrupt

    with contextlib.suppress(KeyboardInterrupt):
        list(loop_for(params, *data, checkpoint=tmp_path / "state").epochs(interrupt))
    resumed = loop_for(params, *data, checkpoint=tmp_path / "state")
    assert resumed.at.steps == stop
    assert list(resumed.epochs()) == curves
    assert weights_of(resumed.task.model) == weights_of(whole.task.model)


def test_a_failed_write_keeps_the_checkpoint_and_a_cut_one_starts_over(data, tmp_path):
    path = tmp_path / "state"
    list(loop_for(small(), *data, checkpoint=path).epochs())
    (tmp_path / ".state.latentry-draft").symlink_to("/dev/full")
    with pytest.raises(OSError, match="No space"):
        checkpoint.Checkpoint(path).save({}, {})
    assert loop_for(small(), *data, checkpoint=path).at.steps == 15
    path.write_bytes(path.read_bytes()[:-100])
    assert loop_for(small(), *data, checkpoint=path).at.steps == 0


def test_the_weights_kept_are_the_best_after_the_warm_up(data):
    """At beta 50 the ELBO is best early, while the weight is still small."""
    run = loop_for(
        small(train__epochs=12, objective__beta=50, objective__schedule="sigmoid", objective__warmup=0.8), *data
    )
    epochs = list(run.epochs())
    settled = [epoch for epoch in epochs if epoch["kl_weight"] == 50]
    assert min(epoch["score"] for epoch in epochs) < min(epoch["score"] for epoch in settled)
    assert run.at.best == min(settled, key=lambda epoch: epoch["score"])
    assert elbo(run.task.vae, data[1]).terms()["neg_elbo"] == pytest.approx(run.at.best["score"])


def test_each_image_is_seen_once_an_epoch_and_max_steps_ends_the_run(data):
    run, seen = loop_for(small(train__max_steps=7), *data), []
    inputs = run.task.inputs
    run.task.inputs = lambda rows, generator: (
        seen.extend(row.numpy().tobytes() for row in rows),
        inputs(rows, generator),
    )[1]
    assert [epoch["progress"] for epoch in run.epochs()] == [5 / 7, 1]
    assert sorted(seen[:300]) == sorted(row.tobytes() for row in data[0])
    assert len(seen) == 300 + 2 * 64
    assert seen[300:] != seen[:128]


def test_a_loss_that_turns_non_finite_stops_with_advice(data):
    with pytest.raises(UserError, match=r"Lower train\.learning_rate"):
        fit(small(train__learning_rate=1e4), *data)


def test_accumulation_gives_the_same_gradient(data):
    def gradient(pieces):
        run = loop_for(small(train__accumulate=pieces, train__clip_norm=None), *data)
        run.step(list(run.task.inputs(run.task.data[:50], torch.Generator().manual_seed(0))), 0.0, {"kl_weight": 1.0})
        return torch.cat([parameter.grad.flatten() for parameter in run.step.parameters])

    assert torch.allclose(gradient(1), gradient(3), atol=1e-4)


def test_a_recorded_step_follows_its_schedules_and_never_reads_a_value(data):
    """make_fx freezes Python numbers as CUDA graph capture does, and raises if the step reads a tensor's value."""
    eager, recorded = (loop_for(small(**CONV, objective__free_bits=0.1), *data) for _ in range(2))
    batches = [eager.task.inputs(rows, torch.Generator().manual_seed(0)) for rows in eager.task.data[:96].split(32)]
    eager.step(list(batches[0]), 0.0, {"kl_weight": 0.0})
    replay = make_fx(lambda x, noise: recorded.step.update(x, noise))(*batches[0])
    for batch, rate, weight in zip(batches[1:], (1e-2, 3e-3), (0.5, 4.0), strict=True):
        eager.step(list(batch), rate, {"kl_weight": weight})
        recorded.step.rate.fill_(rate)
        recorded.step.weights["kl_weight"].fill_(weight)
        with torch.no_grad():
            replay(*batch)
    for ours, theirs in zip(recorded.step.parameters, eager.step.parameters, strict=True):
        assert torch.allclose(ours, theirs, atol=1e-5)
    assert recorded.step.take_sums() == pytest.approx(eager.step.take_sums())


def test_bfloat16_keeps_the_terms_in_float32(data):
    run = loop_for(small(train__precision="bfloat16"), *data)
    x, noise = run.task.inputs(run.task.data[:16], torch.Generator().manual_seed(0))
    with run.step.autocast:
        half, _ = run.task.vae.terms(x, noise.transpose(0, 1))
    full, _ = run.task.vae.terms(x, noise.transpose(0, 1))
    assert half.draw.kl.dtype == half.reconstruction.dtype == torch.float32
    assert 0 < (half.reconstruction - full.reconstruction).abs().max() < 1


def test_running_out_of_memory_gives_advice():
    with pytest.raises(UserError, match=r"train\.accumulate"), memory_advice():
        torch.empty(1 << 60, dtype=torch.uint8)


def test_adam_matches_torchs():
    torch.manual_seed(0)
    ours = torch.randn(4, 3, 2, 2).contiguous(memory_format=torch.channels_last).requires_grad_()
    theirs = ours.detach().clone().requires_grad_()
    optimisers = (
        Adam([ours], torch.tensor(0.1), 0.2, 0.9),
        torch.optim.AdamW([theirs], 0.1, (0.9, 0.9), weight_decay=0.2),
    )
    for _ in range(3):
        for weight, optimiser in zip((ours, theirs), optimisers, strict=True):
            weight.grad = None
            weight.sin().sum().backward()
            optimiser.step()
    assert torch.allclose(ours, theirs, atol=1e-6)


@pytest.mark.parametrize("shape", [(2, 8, 30), (2, 30, 8)])
def test_muon_keeps_the_directions_and_evens_their_sizes(shape):
    matrices = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    u, _, v = torch.linalg.svd(matrices, full_matrices=False)
    assert torch.allclose(u.mT @ orthogonalise(matrices) @ v.mT, 0.92 * torch.eye(8), atol=0.3)


def test_training_pixels_crops_and_flips():
    generator = torch.Generator().manual_seed(0)
    levels = torch.tensor([0, 51, 255], dtype=torch.uint8)[:, None].expand(3, 100_000)
    assert treat(levels, "dynamic", generator).mean(1).tolist() == [0, pytest.approx(0.2, abs=0.005), 1]
    images = torch.arange(12, dtype=torch.uint8).view(1, 1, 3, 4).expand(200, 1, 3, 4)
    crops = random_crops(images, 2, generator).flatten(1)
    assert {tuple(crop) for crop in crops.tolist()} == {(n, n + 1, n + 4, n + 5) for n in (0, 1, 2, 4, 5, 6)}
    assert {tuple(row) for row in random_flips(images, generator)[:, 0, 0].tolist()} == {(0, 1, 2, 3), (3, 2, 1, 0)}
