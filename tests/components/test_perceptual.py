import pytest
import timm
import torch
from small import loop_for, small
from torchmetrics.functional.image.lpips import _NoTrainLpips

from latentry.components.losses.l1 import L1
from latentry.components.losses.lpips import Lpips
from latentry.components.losses.perceptual import Perceptual
from latentry.errors import UserError
from latentry.metrics.elbo import elbo


def test_a_perceptual_loss_changes_training_and_stays_out_of_the_nats(digits, monkeypatch):
    """With the real architecture and seeded weights, so that the test needs no download."""
    create = timm.create_model
    torch.manual_seed(0)
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained, **options: create("resnet18", **options))
    x = torch.from_numpy(digits[:2]) / 255
    assert Perceptual()(x, x[[0, 0]]).gt(1e-4).tolist() == [False, True]

    runs = [
        loop_for(
            small(data__pixels="levels", train__epochs=1, objective__losses={"perceptual": w}),
            digits[:128],
            digits[-16:],
        )
        for w in (0, 50)
    ]
    (plain,), (perceptual,) = (list(run.epochs()) for run in runs)
    assert set(perceptual) - set(plain) == {"train_perceptual"}
    assert perceptual["score"] != plain["score"]
    assert perceptual["score"] == elbo(runs[1].plan.vae, {"images": digits[-16:]}).terms()["neg_elbo"]


def test_l1_is_the_mean_absolute_error():
    assert L1()(torch.zeros(2, 1, 1, 2), torch.tensor([0.5, -0.25, 0, 0]).view(2, 1, 1, 2)).tolist() == [0.375, 0]


@pytest.fixture
def vgg(monkeypatch):
    """VGG-16's convolutions with seeded weights, so that the tests need no download."""
    create = timm.create_model
    torch.manual_seed(0)
    monkeypatch.setattr(timm.models.vgg, "ConvMlp", torch.nn.Identity)  # the large classifier is not used
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained, **options: create("vgg16", **options))


def test_lpips_is_that_of_torchmetrics(vgg):
    ours = Lpips()
    theirs = _NoTrainLpips(net="vgg", pnet_rand=True)
    for mine, other in zip(ours.features.parameters(), theirs.net.parameters(), strict=True):
        other.data.copy_(mine)
    x, y = torch.rand(2, 3, 3, 32, 24)
    assert torch.allclose(ours(x, y), theirs(x, y, normalize=True).flatten(), rtol=1e-3)
    assert ours(x, x).tolist() == [0, 0, 0]
    with pytest.raises(UserError, match="needs 16 pixels a side, not 8"):
        ours(x[..., :8], y[..., :8])


def test_the_gradient_of_lpips_reaches_the_decoder_and_not_its_own_weights(vgg, digits):
    vae, lpips = loop_for(small(data__pixels="levels"), digits[:128], digits[-16:]).plan.vae, Lpips()
    x = torch.from_numpy(digits[:2]) / 255
    lpips(x, vae.outputs(x, torch.randn(1, 2, *vae.latent_shape)).reconstructions).sum().backward()
    assert all(weight.grad.isfinite().all() and weight.grad.any() for weight in vae.network.decoder.parameters())
    assert not any(weight.requires_grad for weight in lpips.parameters())


def test_lpips_joins_the_loss_at_its_start_with_the_blocks_asked_for(vgg, digits):
    late = {"objective__losses": {"lpips": 1}, "objective__lpips_start": 0.5, "objective__lpips_depth": 1}
    run = loop_for(small(data__pixels="levels", train__epochs=2, **late), digits[:4], digits[-4:])
    assert [(epoch["train_lpips"] > 0, epoch["settled"]) for epoch in run.epochs()] == [(False, False), (True, True)]
    assert len(run.plan.objective.terms[0].features(torch.zeros(1, 3, 16, 16))) == 1
