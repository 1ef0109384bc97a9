"""Losses on features and on precomputed columns, and the examples of a user's own."""

import shutil

import numpy as np
import pytest
import timm
import torch
from projects import REPOSITORY
from small import loop_for, small, split_of, vae_run, whole_and_resumed
from torch import nn

import latentry
from latentry.components import feature_pairs
from latentry.components.features import RESNET, Features
from latentry.components.hub import HubNetwork
from latentry.components.losses import distillation
from latentry.metrics.elbo import elbo
from latentry.models.build import initial_vae
from latentry.models.saving import weights_of
from latentry.training.precompute import with_precomputed
from latentry.training.vae_plan import VaePlan

LOSSES = {"feature-matching": 1, "projected-gan": 0.2, "distillation": 0.3}
TOY = {"data__pixels": "levels", "model__network": "resnet", "model__width": 4, "train__batch_size": 4}
TOY |= {"objective__losses": LOSSES, "train__epochs": None, "train__max_steps": 16}


@pytest.fixture
def data(digits):
    return digits[:24, :, 6:22, 4:24].copy(), digits[-4:, :, 6:22, 4:24].copy()


def test_the_examples_add_a_sampler_and_a_precomputed_loss(here, digits, digit_labels):
    for name in ("brightness_loss.py", "diagonal_sampler.py"):
        shutil.copy(REPOSITORY / "examples" / name, here)
    params = {"model.network": "mlp", "model.latent_size": 4, "train.max_steps": 120}
    params |= {"objective.losses": {"brightness_loss:Brightness": 1000}, "model.sampler": "diagonal_sampler:Diagonal"}
    images = digits[:400, :, 6:22, 6:22]
    (vae := latentry.fit(images, params=params, labels=digit_labels[:400] % 2)).save("model")
    assert np.corrcoef(vae.encode(images / 255).centre[:, 0].detach(), images.mean((1, 2, 3)))[0, 1] > 0.7
    assert torch.equal(latentry.load("model", trust=True).sample(3, 0, labels="1"), vae.sample(3, 0, labels="1"))


def test_a_precomputed_column_is_cached_for_the_same_images(feature_networks, data, tmp_path):
    passes = []

    def column(images):
        found = with_precomputed(small(**TOY), split_of(images), tmp_path, lambda rows: passes.append(1) or rows)
        return found["precomputed by distillation"]

    first = column(data[0])
    assert (column(data[0]) == first).all()
    assert (len(passes), first.shape, np.square(first).mean()) == (1, (24, 64), pytest.approx(1, abs=1e-3))
    assert (column(255 - data[0]) != first).any()
    assert len(list(tmp_path.rglob("*.npy"))) == 1


def test_the_teacher_sees_a_bounded_number_of_images(feature_networks, monkeypatch):
    monkeypatch.setattr(distillation, "MOST_IMAGES", 4)
    loss = distillation.Distillation((1, 32, 32), (2,), 10)
    targets = loss.precompute(torch.rand(10, 1, 8, 8).split(4))
    assert targets.any(1).nonzero().flatten().tolist() == [0, 3, 6, 9]
    posterior = torch.distributions.Normal(torch.zeros(10, 2), 1)
    assert loss(torch.rand(10, 1, 8, 8), posterior.mean, targets, lambda _: posterior).sum().item() == pytest.approx(24)


def test_a_view_is_near_its_image_or_its_mirror_image():
    torch.manual_seed(0)
    ramp = torch.linspace(0, 1, 20).expand(200, 1, 12, 20)
    views = distillation.random_views(ramp)
    plain, mirrored = ((views - one).abs().amax((1, 2, 3)) for one in (ramp, ramp.flip(3)))
    assert 0 < plain.minimum(mirrored).min() <= plain.minimum(mirrored).max() < 0.14
    assert 80 < (plain < mirrored).sum() < 120


def test_both_terms_share_one_pass_and_stay_out_of_the_nats(feature_networks, data):
    loop, passes = loop_for(small(**TOY), *data), []
    loop.plan.objective.feature_pairs.register_forward_hook(lambda *_: passes.append(1))
    before = [weight.clone() for weight in loop.plan.discriminator.parameters()]
    epochs = list(loop.epochs())
    assert (len(epochs), len(passes)) == (8, 16 - int(16 * loop.plan.starts["feature-matching"]))
    assert not any(map(torch.equal, before[::2], list(loop.plan.discriminator.parameters())[::2]))
    assert loop.state.best["score"] == pytest.approx(elbo(loop.plan.vae, split_of(data[1])).terms()["neg_elbo"])


@pytest.mark.parametrize(
    ("changes", "starts"), [({}, [0.25, 0.38]), ({"objective__features_start": 0.75}, [0.75, 0.79])]
)
def test_the_discriminator_joins_after_the_feature_loss(changes, starts, feature_networks, data):
    plan = loop_for(small(**TOY, **changes), *data).plan
    assert [plan.starts[name] for name in ("feature-matching", "projected-gan")] == starts


def test_a_run_with_a_discriminator_resumes_to_the_same_weights(feature_networks, data, tmp_path, monkeypatch):
    whole, curves, resumed = whole_and_resumed(small(**TOY), data, 11, tmp_path / "state", monkeypatch)
    assert list(resumed.epochs()) == curves
    assert weights_of(resumed.plan.vae) == weights_of(whole.plan.vae)


def test_the_weights_from_before_a_harmful_discriminator_are_kept(feature_networks, data, monkeypatch):
    def validate(plan):
        return float("projected-gan" not in plan.waiting), {}

    monkeypatch.setattr(VaePlan, "validate", validate)
    run = vae_run(small(**TOY, objective__schedule="constant").replace({"train.max_steps": 32}), *data)
    list(run.epochs())
    assert run.best["progress"] <= run.loops[0].plan.starts["projected-gan"]


def test_fused_batch_norms_give_the_same_features(monkeypatch):
    create = timm.create_model

    def resnet(self, **options):
        torch.manual_seed(0)
        network = create("resnet18", **options).eval()
        for norm in (module for module in network.modules() if isinstance(module, nn.BatchNorm2d)):
            for values in (norm.running_mean, norm.running_var, norm.weight.data):
                values.uniform_(0.1, 1)
        return network

    monkeypatch.setattr(HubNetwork, "load", resnet)
    x, fused = torch.rand(1, 3, 32, 29), feature_pairs.FeaturePairs().features
    assert not any(isinstance(module, nn.BatchNorm2d) for module in fused.modules())
    torch.testing.assert_close(fused(x)[1:], Features(RESNET, 4)(x)[1:], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("start, length, size", [(0, 20, 20), (3, 11, 16), (2, 17, 5), (19, 1, 4)])
def test_the_windows_matrix_cuts_and_resizes_as_torch_does(start, length, size):
    x, matrix = torch.rand(1, 1, 20, 20), feature_pairs.resampling(20, torch.tensor(start), torch.tensor(length), size)
    window = x[..., start : start + length, start : start + length]
    expected = nn.functional.interpolate(window, size, mode="bilinear", antialias=True)
    torch.testing.assert_close(matrix @ x @ matrix.T, expected)


@pytest.mark.parametrize("shape", [(1, 16, 16), (1, 28, 20), (3, 100, 100), (3, 16, 256), (3, 250, 131), (1, 2, 3)])
def test_the_resnet_and_its_features_follow_the_images_shape(feature_networks, shape):
    vae, x = initial_vae(small(**TOY).model, shape, "levels", 0), torch.rand(1, *shape)
    assert (vae.latent_shape, vae(x).shape) == ((8,), x.shape)
    assert all(torch.equal(*pair) for pair in feature_pairs.FeaturePairs()(x, x))


def test_a_run_whose_validation_blows_up_says_so(data):
    run = vae_run(small(), *data)
    list(run.epochs())
    assert run.diverged == ""
    run.loops[0].state.history[-1]["validation_neg_elbo"] = 1.3e10
    assert "to 1.3e+10. Lower train.learning_rate" in run.diverged
