import contextlib
import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from small import first_batch, loop_for, small

from latentry.components.networks.mlp import Mlp
from latentry.config.recipes import recipe_params
from latentry.config.schema import Params
from latentry.models.saving import weights_of
from latentry.training import checkpoint, loop, replay, vae_plan
from latentry.training.plan import split

RECORDED = json.loads((Path(__file__).parents[1] / "fixtures/seeded-losses.json").read_text())
CASES = {name: case["params"] for name, case in RECORDED.items() if not name.startswith("recipe")}
CASES["ladder"] = CASES["logistic"] | {"model.network": "ladder", "model.width": 4, "model.likelihood": "auto"}
CASES["conditional"] = CASES["ladder"] | {"model.conditional": True}
CASES["bfloat16"] = CASES["conv"] | {"train.precision": "bfloat16"}


@pytest.fixture
def data(digits, monkeypatch):
    monkeypatch.setattr(loop, "STEPS_TO_REPLAY", 1)
    middles = digits[:, :, 10:18, 10:18]
    return middles[:50].copy(), middles[-8:].copy()


def is_replayed(run):
    return bool(getattr(run.step, "kernels", None))


@pytest.mark.parametrize("name", CASES)
def test_a_replayed_run_is_the_eager_one(name, data):
    classes = {"labels": np.arange(50) % 3, "validation_labels": np.arange(8) % 3, "class_names": list("abc")}
    replayed, eager = (loop_for(Params().replace(CASES[name]), *data, **classes) for _ in range(2))
    eager.step = eager.plan.step
    for ours, theirs in zip(replayed.epochs(), eager.epochs(), strict=True):
        assert ours.pop("group_means", []) == pytest.approx(theirs.pop("group_means", []), rel=1e-5)
        assert ours == pytest.approx(theirs, rel=1e-5)  # a product's last bit may follow its operands' alignment
    indexes = CASES[name].get("model.posterior") == "codebook"  # torch counts that as reading values
    assert is_replayed(replayed) == (replayed.plan.replayable and not indexes)


@pytest.mark.parametrize(("recipe", "shape"), [("reference", (1, 28, 28)), ("ladder", (3, 64, 64))])
def test_the_recipes_of_small_kernels_are_replayed(recipe, shape):
    images = np.zeros((128, *shape), np.uint8)
    pixels = {"data.pixels": "dynamic"} if recipe == "reference" else {}
    run = loop_for(recipe_params(recipe, pixels | {"train.epochs": 100, "train.device": "cpu"}), images, images)
    run.step(first_batch(run.plan, run.plan.batch_size))
    assert is_replayed(run)


@pytest.mark.parametrize("stop", [1, 3, 5])  # 3 leaves a short batch to come first
def test_a_replayed_run_resumes_exactly(stop, data, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "BLOCK_STEPS", 1)
    monkeypatch.setattr(checkpoint.Checkpoint, "due", True)
    params = small(train__batch_size=16, train__epochs=2, train__ema=0.9)

    def interrupt(done):
        if done == stop:
            raise KeyboardInterrupt

    with contextlib.suppress(KeyboardInterrupt):
        list(loop_for(params, *data, checkpoint=tmp_path / "state").epochs(interrupt))
    whole, resumed = loop_for(params, *data), loop_for(params, *data, checkpoint=tmp_path / "state")
    assert resumed.state.steps == stop
    assert list(resumed.epochs()) == list(whole.epochs())
    assert weights_of(resumed.plan.model) == weights_of(whole.plan.model)
    assert is_replayed(resumed)


def test_a_replayed_step_skips_a_bad_batch(data):
    run = loop_for(small(train__batch_size=16), *data)
    weights = []
    for number, batch in enumerate(split(first_batch(run.plan, 48), 16)):
        run.plan.set_scheduled({"kl_weight": 1.0, "learning_rate": 0.01})
        run.step(batch | {"noise": batch["noise"] * (torch.nan if number == 1 else 1)})
        weights.append(weights_of(run.plan.model))
    assert is_replayed(run)
    assert weights[0] == weights[1] != weights[2]
    assert run.plan.take_skipped() == [1, 16]


@pytest.mark.parametrize("why", ["reads a value", "is large"])
def test_a_step_that_cannot_be_recorded_stays_eager(why, data, monkeypatch):
    tried, eager = (loop_for(small(train__batch_size=16), *data) for _ in range(2))
    eager.step = eager.plan.step
    if why == "is large":
        monkeypatch.setattr(replay, "MOST_BYTES_A_KERNEL", 100)
    else:
        loss = tried.plan.loss
        tried.plan.loss = lambda batch: loss(batch) if batch["images"].any() else None
    assert list(tried.epochs()) == list(eager.epochs())
    assert not is_replayed(tried)


def test_a_loss_term_that_starts_late_does_start(digits, monkeypatch):
    monkeypatch.setattr(loop, "STEPS_TO_REPLAY", 1)
    late = {"objective.losses": {"patchgan": 1}, "objective.patchgan_width": 2, "objective.patchgan_start": 0.5}
    images = digits[:40, :, 6:22, 6:22].copy()
    before, after = loop_for(Params().replace(CASES["logistic"] | late), images, images[:2]).epochs()
    assert before["train_patchgan_discriminator"] == 0 < after["train_patchgan_discriminator"]


def test_a_users_component_is_never_replayed():
    class Own(Mlp):
        pass

    sizes = ((1, 4, 4), 4, 2, (1, 4, 4))
    assert vae_plan._can_replay(Mlp(*sizes))
    assert not vae_plan._can_replay(torch.nn.Sequential(Own(*sizes)))


@pytest.mark.parametrize("lacking", ["a module", "a name"])
def test_a_torch_without_the_private_interfaces_trains_eagerly(lacking, data, monkeypatch):
    eager = loop_for(small(train__batch_size=16), *data)
    eager.step = eager.plan.step
    if lacking == "a module":
        monkeypatch.setitem(sys.modules, "latentry.training.replay", None)
    else:
        monkeypatch.setattr(replay, "_out_variant", lambda op: op.a_name_that_is_gone)
    assert list((run := loop_for(small(train__batch_size=16), *data)).epochs()) == list(eager.epochs())
    assert not is_replayed(run)
