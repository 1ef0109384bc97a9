import timm
import torch
from small import loop_for, small

from latentry.components.losses.perceptual import Perceptual
from latentry.metrics.elbo import elbo


def test_a_perceptual_loss_changes_training_and_stays_out_of_the_nats(digits, monkeypatch):
    """With the real architecture and seeded weights, so that the test needs no download."""
    create = timm.create_model
    torch.manual_seed(0)
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained, **options: create("resnet18", **options))
    x = torch.from_numpy(digits[:2]) / 255
    assert Perceptual()(x, x[[0, 0]]).gt(1e-4).tolist() == [False, True]

    runs = [
        loop_for(small(data__pixels="levels", train__epochs=1, objective__perceptual=w), digits[:128], digits[-16:])
        for w in (0, 50)
    ]
    (plain,), (perceptual,) = (list(run.epochs()) for run in runs)
    assert set(perceptual) - set(plain) == {"train_perceptual"}
    assert perceptual["score"] != plain["score"]
    assert perceptual["score"] == elbo(runs[1].plan.vae, digits[-16:]).terms()["neg_elbo"]
