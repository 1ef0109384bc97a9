import contextlib
import json
import shutil
import threading
from pathlib import Path

import pytest
import torch
from small import first_batch, fit, loop_for, small, vae_run, whole_and_resumed
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional as F

from latentry.data.batches import random_crops, random_flips
from latentry.data.pixels import preprocess
from latentry.errors import UserError
from latentry.metrics.elbo import elbo
from latentry.models.saving import weights_of
from latentry.training import checkpoint, loop, vae_plan
from latentry.training.adam import Adam
from latentry.training.devices import memory_advice
from latentry.training.ema import Average
from latentry.training.muon import Muon, iterate, orthogonalise
from latentry.training.plan import TrainingPlan, split

OLD_CHECKPOINT = Path(__file__).parents[1] / "fixtures/checkpoint-2"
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
    params = small(**CONV, objective__schedule="cyclical", objective__cycles=2, train__precision=precision)
    whole, curves, resumed = whole_and_resumed(params, data, stop, tmp_path / "state", monkeypatch)
    assert resumed.state.steps == stop
    assert list(resumed.epochs()) == curves
    assert weights_of(resumed.plan.model) == weights_of(whole.plan.model)


def test_a_failed_write_keeps_the_checkpoint_and_a_cut_one_starts_over(data, tmp_path):
    path = tmp_path / "state"
    list(loop_for(small(), *data, checkpoint=path).epochs())
    (tmp_path / ".state.latentry-draft").symlink_to("/dev/full")
    (failing := checkpoint.Checkpoint(path)).save({}, {})
    with pytest.raises(OSError, match="No space"):
        failing.wait()
    assert loop_for(small(), *data, checkpoint=path).state.steps == 15
    path.write_bytes(path.read_bytes()[:-100])
    assert loop_for(small(), *data, checkpoint=path).state.steps == 0


def test_training_goes_on_while_a_checkpoint_is_written(tmp_path, monkeypatch):
    may_write, write = threading.Event(), checkpoint.fileio.write_files
    monkeypatch.setattr(checkpoint.fileio, "write_files", lambda files: may_write.wait(10) and write(files))
    monkeypatch.setattr(checkpoint, "SHORTEST_WAIT", 0)
    saving, weight = checkpoint.Checkpoint(tmp_path / "state"), torch.zeros(2)
    saving.save({"model": {"weight": weight}}, {})
    weight += 1
    assert (saving.due, saving.load()) == (False, None)
    may_write.set()
    saving.wait()
    assert saving.load()[0]["model"]["weight"].tolist() == [0, 0]


def test_the_weights_kept_are_the_best_after_the_warm_up(data):
    """At beta 50 the ELBO is best early, while the weight is still small."""
    run = loop_for(
        small(train__epochs=12, objective__beta=50, objective__schedule="sigmoid", objective__warmup=0.8), *data
    )
    epochs = list(run.epochs())
    settled = [epoch for epoch in epochs if epoch["kl_weight"] == 50]
    assert min(epoch["score"] for epoch in epochs) < min(epoch["score"] for epoch in settled)
    assert run.state.best == min(settled, key=lambda epoch: epoch["score"])
    assert elbo(run.plan.vae, {"images": data[1]}).terms()["neg_elbo"] == pytest.approx(run.state.best["score"])


def test_each_image_is_seen_once_an_epoch_and_max_steps_ends_the_run(data):
    run, seen = loop_for(small(train__max_steps=7), *data), []
    batch = run.plan.batch
    run.plan.batch = lambda examples, generator: (
        seen.extend(row.numpy().tobytes() for row in examples["images"]),
        batch(examples, generator),
    )[1]
    assert [epoch["progress"] for epoch in run.epochs()] == [5 / 7, 1]
    assert sorted(seen[:300]) == sorted(row.tobytes() for row in data[0])
    assert len(seen) == 300 + 2 * 64
    assert seen[300:] != seen[:128]


def test_a_run_that_max_steps_ends_says_so(data):
    assert "ends the run after 1.4 of its 3 epochs" in vae_run(small(train__max_steps=7), *data).cut_short
    assert vae_run(small(train__max_steps=15), *data).cut_short == ""


@pytest.mark.parametrize(
    ("changes", "advice"),
    [
        ({"train__learning_rate": 1e4}, r"Lower train\.learning_rate"),
        ({"train__weight_decay": 1e6}, r"Lower train\.weight_decay"),
        ({"objective__beta": 1e38}, r"Lower objective\.beta"),
        ({"model__posterior": "categorical", "objective__temperature": 1e-40}, r"Raise objective\.temperature"),
    ],
)
def test_a_loss_that_turns_non_finite_stops_and_names_its_cause(changes, advice, data):
    with pytest.raises(UserError, match=advice):
        fit(small(**changes), *data)


def test_a_rare_bad_step_is_skipped_and_counted(data):
    run, calls = loop_for(small(), *data), []
    loss = run.plan.loss

    def spoilt(batch):
        calls.append(weights_of(run.plan.model))
        return tuple(value * (torch.nan if len(calls) == 7 else 1) for value in loss(batch))

    run.plan.loss = spoilt
    epochs, clean = list(run.epochs()), list(loop_for(small(), *data).epochs())
    assert calls[5] != calls[6] == calls[7] != calls[8]
    assert [epoch["skipped_steps"] for epoch in epochs] == [0, 1, 1]
    assert epochs[1]["train_neg_elbo"] == pytest.approx(clean[1]["train_neg_elbo"], rel=0.05)


def test_averaged_weights_known_answer():
    average = Average(layer := torch.nn.Linear(1, 1, bias=False), 0.5)
    average.state["weight"].zero_()
    layer.weight.data.fill_(8)
    for step in (100, 101):
        average.update(step)
    with average.applied():
        assert layer.weight.item() == 6
    assert layer.weight.item() == 8


def test_averaged_weights_are_kept_where_they_help(data):
    noisy = {
        "train__rate_schedule": "constant",
        "train__learning_rate": 0.015,
        "train__batch_size": 8,
        "train__epochs": 6,
    }
    plain, averaged = (loop_for(small(**noisy, train__ema=decay), *data) for decay in (None, 0.99))
    curves = [[epoch["train_neg_elbo"] for epoch in run.epochs()] for run in (plain, averaged)]
    assert curves[0] == curves[1]
    assert averaged.state.best["averaged"]
    assert elbo(averaged.plan.vae, {"images": data[1]}).neg_elbo.mean() == pytest.approx(averaged.state.best["score"])
    assert averaged.state.best["score"] < plain.state.best["score"] - 1
    brief = loop_for(small(train__ema=0.99, train__rate_schedule="constant"), *data)  # it is still improving fast
    assert not list(brief.epochs())[-1]["averaged"]


def test_accumulation_gives_the_same_gradient(data):
    def gradient(count):
        plan = loop_for(small(train__accumulate=count, train__clip_norm=None), *data).plan
        plan.set_scheduled({"kl_weight": 1.0})
        plan.step(first_batch(plan, 50))
        return torch.cat([weight.grad.flatten() for weight in plan.model.parameters()])

    assert torch.allclose(gradient(1), gradient(3), atol=1e-4)


def test_a_recorded_step_follows_its_schedules_and_never_reads_a_value(data):
    """make_fx freezes Python numbers as CUDA graph capture does, and raises if the step reads a tensor's value."""
    eager, recorded = (loop_for(small(**CONV, objective__free_bits=0.1), *data).plan for _ in range(2))
    batches = split(first_batch(eager, 96), 32)
    eager.step(batches[0])
    replay = make_fx(lambda batch: recorded.step(batch))(batches[0])
    for batch, learning_rate, weight in zip(batches[1:], (1e-2, 3e-3), (0.5, 4.0), strict=True):
        for plan in (eager, recorded):
            plan.set_scheduled({"learning_rate": learning_rate, "kl_weight": weight})
        eager.step(batch)
        with torch.no_grad():
            replay(batch)
    for ours, theirs in zip(recorded.model.parameters(), eager.model.parameters(), strict=True):
        assert torch.allclose(ours, theirs, atol=1e-5)
    assert recorded.take_sums() == pytest.approx(eager.take_sums())


def test_bfloat16_keeps_the_terms_in_float32(data):
    plan = loop_for(small(train__precision="bfloat16"), *data).plan
    batch = first_batch(plan, 16)
    with plan.autocast:
        half = plan.vae.outputs(batch["images"], batch["noise"].transpose(0, 1))
        assert half.sample.kl.dtype == half.distortion.dtype == torch.float32
    full = plan.vae.outputs(batch["images"], batch["noise"].transpose(0, 1))
    assert 0 < (half.distortion - full.distortion).abs().max() < 1


def test_a_plan_with_two_optimisers_resumes_exactly(tmp_path, monkeypatch):
    class Game(TrainingPlan):
        """One weight chases another, which chases the data."""

        batch_size, visits, example_values, metric_names = 4, 1, 1, ("loss",)

        def __init__(self):
            super().__init__(small(train__learning_rate=0.1).train)
            self.model, self.auxiliary = (torch.nn.ParameterList([torch.zeros(())]) for _ in range(2))
            self.data = {"x": torch.arange(16.0)}

        def parameter_groups(self):
            return [self.model.parameters(), self.auxiliary.parameters()]

        def batch(self, examples, generator):
            return examples

        def step(self, batch):
            def gap(weight, target):
                return (weight - target).square().mean(), torch.zeros(1)

            self.descend(self.optimisers[1], lambda batch: gap(self.auxiliary[0], batch["x"]), batch)
            self.descend(self.optimisers[0], lambda _: gap(self.model[0], self.auxiliary[0].detach()), batch)

        def validate(self):
            return -self.model[0].item(), {}

    monkeypatch.setattr(checkpoint.Checkpoint, "due", True)
    whole = list(loop.Loop(Game(), 0).epochs())
    with contextlib.closing(loop.Loop(Game(), 0, checkpoint=tmp_path / "state").epochs()) as epochs:
        next(epochs)
    assert list(loop.Loop(Game(), 0, checkpoint=tmp_path / "state").epochs()) == whole
    assert whole[-1]["score"] < whole[0]["score"] < 0


def test_a_checkpoint_of_format_2_resumes(digits, tmp_path):
    """It was written by release 0.2.0 after the first epoch, beside the losses with which that run ended."""
    recorded = json.loads((OLD_CHECKPOINT / "run.json").read_text())
    state, images = shutil.copy(OLD_CHECKPOINT / "state.safetensors", tmp_path), digits[:, :, 10:18, 10:18]
    run = loop_for(small(**recorded["changes"]), images[:128].copy(), images[-16:].copy(), checkpoint=Path(state))
    assert run.state.steps == 2
    assert [epoch["score"] for epoch in run.epochs()] == pytest.approx(recorded["scores"], rel=1e-5)


def test_running_out_of_memory_gives_advice():
    with pytest.raises(UserError, match=r"train\.accumulate"), memory_advice():
        torch.empty(1 << 60, dtype=torch.uint8)


def test_adam_matches_torchs():
    torch.manual_seed(0)
    ours = torch.randn(4, 3, 2, 2).contiguous(memory_format=torch.channels_last).requires_grad_()
    theirs = ours.detach().clone().requires_grad_()
    optimisers = (
        Adam([ours], torch.tensor(0.1), 0.2, (0.9, 0.9)),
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


@pytest.mark.parametrize("rank", [0, 1, 5, 32])
def test_muons_way_for_wide_matrices_gives_the_plain_iterations_result(rank):
    torch.manual_seed(0)
    matrices = torch.randn(2, 32, rank) * torch.logspace(0, -4, rank) @ torch.randn(2, rank, 288)
    matrices = F.normalize(matrices * torch.randn(2, 32, 1).exp(), dim=(1, 2))
    exact = iterate(matrices.double())
    assert torch.allclose(orthogonalise(matrices).double(), exact, atol=1e-4)


def test_muon_stays_bounded_in_bfloat16_when_a_few_rows_hold_the_gradient():
    torch.manual_seed(0)
    matrices = (torch.randn(1000, 8, 2) * torch.randn(1000, 8, 1).mul(2).exp()) @ torch.randn(1000, 2, 72)
    assert torch.linalg.matrix_norm(orthogonalise(matrices.bfloat16()).float(), 2).max() < 1.3


@pytest.mark.parametrize("shape", [(8, 8), (6, 4, 3, 3)])
def test_muons_steps_match_torchs(shape):
    """torch's takes matrices alone, and orthogonalises in bfloat16."""
    torch.manual_seed(0)
    ours = torch.randn(shape, requires_grad=True)
    theirs = ours.detach().flatten(1).clone().requires_grad_()
    start = theirs.detach().clone()
    optimisers = (
        Muon([ours], torch.tensor(0.1), 0.2, half=False),
        torch.optim.Muon([theirs], 0.1, 0.2, adjust_lr_fn="match_rms_adamw"),
    )
    for _ in range(3):
        ours.grad = torch.randn(shape)
        theirs.grad = ours.grad.flatten(1).clone()
        for optimiser in optimisers:
            optimiser.step()
    assert (ours.flatten(1) - theirs).norm() < 0.03 * (theirs - start).norm()


def test_training_pixels_crops_and_flips():
    generator = torch.Generator().manual_seed(0)
    levels = torch.tensor([0, 51, 255], dtype=torch.uint8)[:, None].expand(3, 100_000)
    assert preprocess(levels, "dynamic", generator).mean(1).tolist() == [0, pytest.approx(0.2, abs=0.005), 1]
    images = torch.arange(12, dtype=torch.uint8).view(1, 1, 3, 4).expand(200, 1, 3, 4)
    crops = random_crops(images, 2, generator).flatten(1)
    assert {tuple(crop) for crop in crops.tolist()} == {(n, n + 1, n + 4, n + 5) for n in (0, 1, 2, 4, 5, 6)}
    assert {tuple(row) for row in random_flips(images, generator)[:, 0, 0].tolist()} == {(0, 1, 2, 3), (3, 2, 1, 0)}


@pytest.mark.parametrize(("epochs", "step"), [(None, 4), (1, 1)])
def test_only_a_run_without_epochs_validates_on_a_subset(epochs, step, digits, monkeypatch):
    monkeypatch.setattr(vae_plan, "MOST_VALIDATION_IMAGES", 10)
    run = vae_run(small(train__epochs=epochs, train__max_steps=2), digits[:128], digits[-40:])
    list(run.epochs())
    assert run.best["validation_neg_elbo"] == elbo(run.vae, {"images": digits[-40::step]}).terms()["neg_elbo"]
